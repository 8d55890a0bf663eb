"""What an agent says later of an item wins, unless it is empty."""

import pytest

from proxy.protocol.model.revisions import with_revisions
from proxy.turn.history.transcript import AgentHistory
from tests.protocol import sdk
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import added, checkpoint, completed, created, delta, done, message, message_item

REAL = '{"year":2026}'


def call(arguments):
    return wire.call(arguments=arguments)["item"]


def shown_and_sent(*events, **options):
    stitched = Stitched(**options).play(*events, checkpoint()).play(message("End", "last"))
    sdk.read(stitched.events)
    return stitched, stitched.final()["output"][:-1], stitched.requests[1][1:-2]


def test_arguments_that_only_the_terminal_event_has_are_in_the_done_event_too():
    stitched, shown, sent = shown_and_sent(
        created(), added(call("")), done(call("")), completed(call(REAL)), wire.result()
    )
    finished = next(event["item"] for event in stitched.events if event["type"] == "response.output_item.done")
    assert finished["arguments"] == shown[0]["arguments"] == sent[0]["arguments"] == REAL


@pytest.mark.parametrize("outputs", [("", "12"), ("12", "")])
def test_a_result_that_also_comes_empty_is_one_result(outputs):
    _, shown, sent = shown_and_sent(done(call(REAL)), *(wire.result(output=each) for each in outputs))
    assert [item["output"] for item in shown[1:]] == [item["output"] for item in sent[1:]] == ["12"]


def test_a_call_that_is_finished_again_with_its_arguments_is_one_call():
    _, shown, sent = shown_and_sent(done(call("")), done(call(REAL)), wire.result())
    assert [item.get("arguments") for item in shown] == [item.get("arguments") for item in sent] == [REAL, None]


def test_text_that_only_its_own_done_event_has_stays_and_gets_a_role():
    text_done = {"type": "response.output_text.done", "item_id": "m", "text": "Up"}
    _, shown, sent = shown_and_sent(text_done, done({"type": "message", "id": "m"}))
    assert [(item["role"], wire.text_of(item)) for item in shown + sent] == [("assistant", "Up")] * 2


def test_a_message_that_never_had_content_goes_back_with_none():
    _, _, sent = shown_and_sent(done({"type": "message", "id": "m"}), *wire.step())
    assert sent[0] == {"type": "message", "id": "m", "role": "assistant", "content": []}


def test_an_empty_delta_is_no_message():
    _, shown, _ = shown_and_sent(delta("", "chunk"), *wire.step())
    assert wire.kinds(shown) == ["function_call", "function_call_output"]


def test_a_call_that_really_has_no_arguments_keeps_its_place():
    _, shown, sent = shown_and_sent(created(), added(call("")), done(call("")), wire.result(), completed())
    assert wire.kinds(shown) == wire.kinds(sent) == ["function_call", "function_call_output"]


@pytest.mark.parametrize(
    "events",
    [
        [done(call("")), completed(call(REAL))],
        [done(call("{}")), completed(call(REAL))],
        [done(call('{"year"')), completed(call(REAL))],
        [done(call(REAL)), completed(call(""))],
        [done(call(REAL)), completed(call("{}"))],
        [added(call(REAL)), done(call(None))],
        [added(call(None)), {"type": "response.function_call_arguments.delta", "delta": REAL}, done(call(""))],
        [added(call("")), {"type": "response.function_call_arguments.done", "arguments": REAL}, done(call(""))],
        [added(call("")), {"type": "response.function_call_arguments.done", "arguments": REAL}],
    ],
)
def test_the_real_arguments_win_wherever_they_are(events):
    stitched, shown, sent = shown_and_sent(*events)
    assert [item["arguments"] for item in shown] == [sent[0]["arguments"]] == [REAL]
    # An instance that takes the turn over has only the entries.
    assert [entry.shown for entry in with_revisions(stitched.entries)][1] == shown[0]
    for history in (AgentHistory(stitched.entries, []), AgentHistory([], stitched.entries)):
        assert REAL.replace('"', '\\"').encode() in history.payload({}, "input", [], 2**20, "fail").data


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": []}, {"content": ""}, message_item("", "m")])
def test_streamed_text_outlasts_an_empty_done_event_and_an_empty_listing(content):
    empty = {"type": "message", "id": "m"} | content
    _, shown, sent = shown_and_sent(delta("Up ", "m"), delta("4%.", "m"), done(empty), completed(empty))
    assert wire.texts(shown) == wire.texts(sent) == ["Up 4%."] and sent[0]["role"] == "assistant"


def test_text_that_only_its_own_done_event_has_is_kept():
    whole = {"type": "response.output_text.done", "item_id": "m1", "text": "Up 4%."}
    assert wire.texts(shown_and_sent(added(message_item("")), whole, message(""))[1]) == ["Up 4%."]


def test_what_the_terminal_event_adds_to_reasoning_goes_back_to_the_agent():
    thought = {"type": "reasoning", "id": "r", "summary": []}
    sealed = thought | {"encrypted_content": "secret"}
    stitched, shown, sent = shown_and_sent(done(thought), message("Hi"), completed(sealed, message_item("Hi")))
    assert shown[0] == sent[0] == sealed
    assert [notice["item"] for notice in wire.notices(stitched.events, "item_revised")] == [sealed]


def test_a_listing_that_adds_nothing_revises_nothing():
    listed = message_item("Hi", "other") | {"status": "completed", "phase": None}
    listed["content"][0] |= {"annotations": [], "logprobs": []}
    stitched, _, sent = shown_and_sent(message("Hi"), completed(listed))
    assert sent == [message_item("Hi")] and not wire.notices(stitched.events, "item_revised")


def test_suggestions_stay_out_of_a_revised_message():
    listed = message_item("Up 5%.\n<next_actions>\n- Why?\n</next_actions>")
    response = Stitched(next_actions=True).play(message("Up 4%."), completed(listed)).final()
    assert (wire.texts(response["output"]), response["longtask"]["next_actions"]) == (["Up 5%."], ["Why?"])


@pytest.mark.parametrize("kind", ["function_call", "custom_tool_call"])
def test_a_result_that_comes_as_an_event_of_its_own_is_its_calls_result(kind):
    bare = {"type": f"{kind}_output", "call_id": "c1", "output": "12"}
    stitched, shown, sent = shown_and_sent(done(call("{}") | {"type": kind}), bare | {"sequence_number": 7})
    assert (shown[1]["call_id"], shown[1]["output"], sent[1:]) == ("c1", "12", [bare])
    assert stitched.final()["longtask"]["history_edits"] == {}


def test_other_items_may_come_as_events_of_their_own_too():
    assert shown_and_sent(message_item("Hi"), call(REAL), wire.result())[2][:2] == [message_item("Hi"), call(REAL)]


@pytest.mark.parametrize(("second", "meant"), [({}, "Up"), ({"text": ""}, "Up"), ({"content_index": 1}, "UpUp")])
def test_text_that_is_finished_twice_is_there_once(second, meant):
    text_done = {"type": "response.output_text.done", "item_id": "m", "content_index": 0, "text": "Up"}
    _, shown, sent = shown_and_sent(text_done, text_done | second, done({"type": "message", "id": "m"}))
    assert wire.texts(shown) == wire.texts(sent) == [meant]


def ended(name, **fields):
    return {"type": f"response.{name}.done", "item_id": "m", **fields}


@pytest.mark.parametrize("before", [[], [created()]])
@pytest.mark.parametrize("after", [[], [completed()]])
@pytest.mark.parametrize(
    ("event", "key", "text_key"),
    [
        (ended("output_text", text="Up"), "content", "text"),
        (ended("refusal", refusal="Up"), "content", "refusal"),
        (ended("reasoning_text", text="Up"), "content", "text"),
        (ended("reasoning_summary_text", text="Up"), "summary", "text"),
        (ended("content_part", part={"type": "output_text", "text": "Up"}), "content", "text"),
        (ended("reasoning_summary_part", part={"type": "summary_text", "text": "Up"}), "summary", "text"),
    ],
)
def test_text_that_comes_with_no_item_at_all_keeps_its_place(before, event, key, text_key, after):
    _, shown, sent = shown_and_sent(*before, event, *wire.step(), *after)
    assert [(len(items), items[0][key][0][text_key]) for items in (shown, sent)] == [(3, "Up")] * 2


@pytest.mark.parametrize(
    ("events", "meant"),
    [
        ([ended("output_text", text="One"), ended("output_text", text="Two")], ["One", "Two"]),
        ([ended("output_text", text="Up"), message("Up", "other")], ["Up"]),
        ([ended("output_text", text="Up"), completed(message_item("Up", "other"))], ["Up"]),
        ([delta("Up", "a"), ended("output_text", text="Up"), message("Up", "a")], ["Up"]),
        ([message("Up", "m"), ended("output_text", text="Up")], ["Up"]),
        ([message("", "m"), ended("output_text", text="Up")], ["Up"]),
        ([message("Up 4%", "a"), ended("output_text", text="Up")], ["Up 4%", "Up"]),
        ([message("One", "m"), ended("output_text", text="Two")], ["One", "Two"]),
    ],
)
def test_the_end_of_a_text_loses_nothing_and_doubles_nothing(events, meant):
    _, shown, sent = shown_and_sent(*events)
    assert wire.texts(shown) == wire.texts(sent) == meant


ARGUMENTS = ended("function_call_arguments", item_id="c1", arguments=REAL)


@pytest.mark.parametrize(
    "events",
    [
        [ARGUMENTS | {"name": "run_sql", "call_id": "c1"}],
        [ARGUMENTS | {"name": "run_sql", "call_id": "c1"}, done(call(REAL))],
        [ARGUMENTS, added(call(""))],
        [done(call("")), ARGUMENTS],
        [created(), added(call("")), done(call("")), ARGUMENTS],
    ],
)
def test_arguments_that_only_their_own_done_event_has_are_kept(events):
    _, shown, sent = shown_and_sent(*events, wire.result())
    assert [item.get("arguments") for item in shown] == [item.get("arguments") for item in sent] == [REAL, None]
