"""The ways in which an agent reports an error, and the limits on what it sends."""

import pytest

from proxy.protocol.model import parts
from proxy.protocol.model.usage import add_usage, no_usage
from proxy.protocol.stitch import matching
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import added, completed, delta, message_item


def report_of(*events):
    stitched = Stitched()
    stitched.feed(*events, wire.DONE)
    return stitched.ended("closed").report, stitched.output.items


@pytest.mark.parametrize(
    ("event", "said"),
    [
        (b'event: error\ndata: {"message":"boom"}\n\n', "boom"),
        (b"event: error\ndata: boom\n\n", "boom"),
        (b'data: "boom"\nevent:error\n\n', "boom"),
        (b"event: error\n\n", "the agent gave no reason"),
        (b'event: error\ndata: {"type":"overloaded","message":"boom"}\n\n', "overloaded: boom"),
        (b'event: error\ndata: {"error":{"code":"bad","message":"boom"}}\n\n', "bad: boom"),
        (b'event: response.failed\ndata: {"response":{"error":{"message":"boom"}}}\n\n', "boom"),
        ({"type": "response.error", "message": "boom"}, "boom"),
        (completed(error={"message": "boom"}), "boom"),
        (completed(status="cancelled"), "the response was cancelled at the agent"),
    ],
)
def test_an_error_in_any_spelling_is_one(event, said):
    assert str(report_of(delta("Half"), event)[0].error) == said


def test_an_events_name_stands_in_for_its_type():
    named = b'event: response.output_text.delta\ndata: {"item_id":"m","delta":"Hi"}\n\n'
    assert wire.texts(Stitched().play(named, named).final()["output"]) == ["HiHi"]


def test_a_tool_that_fails_does_not_fail_the_turn():
    ran = {"type": "mcp_call", "id": "t", "error": "timeout"}
    failed = {"type": "response.mcp_call.failed", "item_id": "t", "error": "timeout"}
    assert Stitched().play(added(ran), failed, wire.done(ran)).final()["output"] == [ran]


def test_a_failed_response_gives_its_text_and_fields_but_not_half_a_call():
    listed = [item | {"status": "in_progress"} for item in (message_item("Half"), wire.call(arguments='{"a')["item"])]
    report, items = report_of(completed(*listed, status="failed", model="m"))
    assert ([item["status"] for item in items], wire.texts(items)) == (["incomplete"], ["Half"])
    assert report.agent_response == {"model": "m"}


def test_every_number_in_usage_is_summed_and_junk_replaces_none():
    usage = {"cost": 0.1, "currency": "USD", "by_tool": {"sql": 1}, "input_tokens": None, "output_tokens_details": None}
    summed = add_usage(add_usage(no_usage(), usage), usage | {"cost": 0.2, "total_tokens": "9"})
    assert summed == no_usage() | {"cost": 0.3, "currency": "USD", "by_tool": {"sql": 2}}


def test_oversized_fields_of_the_agents_response_are_left_out():
    report, _ = report_of(completed(model="m", trace="x" * 2**20, usage={"note": "x" * 2**16}))
    assert (report.agent_response, report.usage) == ({"model": "m"}, {})


def test_open_items_and_parts_have_limits(monkeypatch):
    monkeypatch.setattr(matching, "MAX_OPEN_ITEMS", 3)
    monkeypatch.setattr(parts, "MAX_PARTS", 3)
    assert "3 items" in report_of(*(delta("a", f"m{number}") for number in range(4)))[0].malformed
    assert "3 parts" in report_of(*(delta("a") | {"content_index": number} for number in range(4)))[0].malformed


def test_a_large_text_is_kept_once():
    stitched = Stitched().play(wire.call(), wire.result(output="x" * 1000), *wire.said("y" * 1000))
    result, said = stitched.entries[2:4]
    assert result.shown["output"] is result.sent["output"] is stitched.output.items[1]["output"]
    assert said.shown["content"][0]["text"] is said.sent["content"][0]["text"]
    assert said.shown is stitched.output.items[2]


@pytest.mark.parametrize("error", [{"type": "error", "message": "boom"}, b"event: error\ndata: boom\n\n"])
def test_the_failed_response_after_an_error_gives_its_usage_and_nothing_else_is_read(error):
    failed = {"type": "response.failed", "response": {"error": {"message": "later"}, "usage": {"input_tokens": 7}}}
    report, _ = report_of(wire.created(), error, failed)
    assert (str(report.error), report.usage) == ("boom", {"input_tokens": 7})
    report, items = report_of(wire.created(), delta("Half"), error, delta("More"), failed)
    assert (str(report.error), wire.texts(items)) == ("boom", ["Half"])
