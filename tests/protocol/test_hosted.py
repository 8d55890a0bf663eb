"""The form in which no client takes the agent's tools for its own, and `answer_only`."""

import random

import pytest

from proxy.protocol.model.hosted import as_calls
from proxy.turn.views import events as typed
from proxy.turn.views.response import response_of
from tests.protocol import sdk
from tests.protocol.test_any_stream import check, played
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import added, call, delta, done, message, result, said, step

TOOLS = {"tools": [{"type": "function", "name": "run_sql"}]}
BOOM = {"type": "error", "message": "boom"}


def hosted(*events, body=None, **options):
    """Gives the turn and its output, which must be what its stream told."""
    stitched = Stitched(body=body, tool_items="hosted", **options).play(*events)
    response = stitched.final()
    told = {each["output_index"]: each["item"] for each in stitched.events if each["type"].endswith("output_item.done")}
    told |= {each["output_index"]: each["item"] for each in wire.notices(stitched.events, "item_revised")}
    assert wire.unphased(told[index] for index in sorted(told)) == wire.unphased(response["output"])
    assert response_of(stitched.turn, response["output"]) == response
    return stitched, response["output"]


def test_a_call_and_its_result_are_one_item_with_its_events():
    item = call(arguments='{"q":1}')["item"]
    pieces = {"type": "response.function_call_arguments.delta", "item_id": "c1", "delta": '{"q":1}'}
    stitched, [tool] = hosted(added(item | {"arguments": ""}), pieces, done(item), result())
    assert (tool["type"], tool["name"], tool["arguments"], tool["output"]) == ("mcp_call", "run_sql", '{"q":1}', "42")
    assert [each["type"].removeprefix("response.") for each in stitched.events[1:-1]] == [
        "output_item.added",
        "mcp_call_arguments.delta",
        "mcp_call_arguments.done",
        "mcp_call.in_progress",
        "mcp_call.completed",
        "output_item.done",
    ]
    kinds = [type(typed.event_of(each)) for each in stitched.events]
    assert [each for each in kinds if each is not typed.Event] == [
        typed.Began,
        typed.ToolBegan,
        typed.ToolEnded,
        typed.Ended,
    ]
    assert as_calls([tool]) == [item, result()["item"]]


@pytest.mark.parametrize(
    ("events", "kinds"),
    [
        ([*step(), *said("So.")], ["mcp_call", "assistant"]),
        ([call(), call("c2", "look"), result("c2"), result()], ["mcp_call", "mcp_call"]),
        ([*step(), call("c2")], ["mcp_call", "function_call"]),
        ([call(), BOOM], ["mcp_call", "assistant"]),
        ([added(call()["item"] | {"name": ""}), call()], ["function_call"]),
        ([added(call()["item"] | {"name": ""}), call(name="look"), result()], ["mcp_call"]),
    ],
)
def test_a_call_with_the_name_of_a_clients_tool_is_the_clients_only_if_it_is_left_to_it(events, kinds):
    assert wire.kinds(hosted(*events, body=TOOLS)[1]) == kinds


def test_a_call_that_never_returned_has_an_error():
    _, (whole, half, _) = hosted(call(), added(call("c2")["item"]), BOOM)
    assert (whole["status"], whole["output"], half["status"]) == ("failed", None, "incomplete")
    assert "unknown" in whole["error"]["content"] and as_calls([whole, half]) == [call()["item"]]


def test_a_later_word_on_a_result_revises_the_item():
    assert hosted(*step(), result(output="43"))[1][0]["output"].endswith("43")


def test_a_hand_off_is_a_notice_and_text_that_only_begins_like_one_is_text():
    marker = [*(delta(each, "h") for each in ("<na", "me>gen", "ie</", "name>")), message("<name>genie</name>", "h")]
    stitched, output = hosted(*marker, delta("<name>A</name>"), delta(" won."), message("<name>A</name> won."))
    assert wire.texts(output) == [wire.streamed_text(stitched.events)] == ["<name>A</name> won."]
    assert [each.agent for each in map(typed.event_of, stitched.events) if isinstance(each, typed.HandOff)] == ["genie"]


@pytest.mark.parametrize(
    ("events", "texts"),
    [
        ([*said("Let me look.", "m0"), *step(), *said("So.")], ["So."]),
        ([*said("Half"), BOOM], ["\n\nThe agent failed while working on this; send the question again."]),
    ],
)
def test_answer_only_tells_no_other_text(events, texts):
    stitched, output = hosted(*events, answer_only=True)
    assert wire.texts(output) == [wire.streamed_text(stitched.events)] == texts


def test_what_was_said_before_a_checkpoint_is_no_part_of_a_later_answer():
    stitched = Stitched().play(message("Still at it.", "m0"), wire.checkpoint()).play(message("So."))
    assert stitched.final()["longtask"]["answer"] == "So."


@pytest.mark.parametrize("answer_only", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_sdk_reads_any_turn_and_the_agent_gets_the_same(seed, answer_only):
    plain, _, segments = check(seed, "none", "none")
    stitched = played(random.Random(seed), segments, "full", tool_items="hosted", answer_only=answer_only)
    output = stitched.final()["output"]
    assert len(sdk.read(stitched.events).output) == len(output) and stitched.requests == plain.requests
    assert not {"function_call", "function_call_output"} & {item["type"] for item in output}
