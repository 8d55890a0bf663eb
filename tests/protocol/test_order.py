"""The history has the agent's items in the agent's order, whichever finishes first."""

import json

import pytest

from proxy.protocol.stitch.order import MAX_OVERTAKEN
from proxy.runtime.driver.catch_up import CatchUp
from proxy.turn.history.transcript import AgentHistory, with_its_replies
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import added, checkpoint, completed, created, delta, done, message, message_item

THOUGHT = {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm"}]}
CALL, RESULT, SAID = wire.call()["item"], wire.result()["item"], message_item("Up")
LATE_THOUGHT = [added(THOUGHT), done(SAID), done(THOUGHT)]
EARLY_ANSWER = added(message_item(""), output_index=0)
THINKING = {"type": "response.reasoning_summary_text.delta", "item_id": "rs", "delta": "Hm"}


@pytest.mark.parametrize(
    ("events", "meant"),
    [
        (LATE_THOUGHT, [THOUGHT, SAID]),
        ([added(THOUGHT), done(SAID), completed(THOUGHT, SAID)], [THOUGHT, SAID]),
        ([done(SAID), completed(THOUGHT, SAID)], [THOUGHT, SAID]),
        ([done(RESULT), done(SAID), completed(CALL, RESULT, SAID)], [CALL, RESULT, SAID]),
        ([done(SAID), completed(CALL, RESULT, SAID)], [CALL, RESULT, SAID]),
        ([added(message_item("")), delta("Up"), done(CALL), done(SAID), done(RESULT)], [SAID, CALL, RESULT]),
        ([added(CALL), done(RESULT), done(SAID)], [CALL, RESULT, SAID]),
        ([added(CALL), done(RESULT), done(CALL), done(SAID)], [CALL, RESULT, SAID]),
        ([done(CALL), added(RESULT), done(SAID)], [CALL, RESULT, SAID]),
        ([added(CALL), added(RESULT), done(SAID)], [CALL, RESULT, SAID]),
        ([THINKING, done(SAID), done(THOUGHT)], [THOUGHT, SAID]),
        ([EARLY_ANSWER, THINKING, done(SAID), completed(THOUGHT, SAID)], [THOUGHT, SAID]),
        ([EARLY_ANSWER, done(THOUGHT), done(SAID), completed(THOUGHT, SAID)], [THOUGHT, SAID]),
        ([EARLY_ANSWER, *wire.step(), done(SAID), completed(CALL, SAID)], [CALL, RESULT, SAID]),
        ([EARLY_ANSWER, *wire.step(), done(SAID), completed(SAID)], [SAID, CALL, RESULT]),
        ([EARLY_ANSWER, done(THOUGHT), done(SAID)], [THOUGHT, SAID]),
        ([EARLY_ANSWER, THINKING, done(SAID), done(THOUGHT), completed()], [THOUGHT, SAID]),
        ([EARLY_ANSWER, *wire.step(), done(THOUGHT), done(SAID), completed(SAID)], [CALL, RESULT, THOUGHT, SAID]),
        ([done(SAID, output_index=1), done(THOUGHT, output_index=0)], [THOUGHT, SAID]),
        ([done(SAID), done(THOUGHT), completed(THOUGHT, SAID)], [THOUGHT, SAID]),
        ([done(CALL, output_index=1), done(RESULT, output_index=0)], [CALL, RESULT]),
        ([done(CALL), done(RESULT), completed(RESULT, CALL)], [CALL, RESULT]),
        (
            [done(CALL), completed(CALL), done(RESULT), created(), done(SAID), completed(THOUGHT, CALL, SAID)],
            [THOUGHT, CALL, RESULT, SAID],
        ),
        # An index that comes a second time gives no order.
        (
            [done(CALL, output_index=0), done(RESULT, output_index=1), done(SAID, output_index=0)],
            [CALL, RESULT, SAID],
        ),
        ([EARLY_ANSWER, *wire.step(), done(SAID), completed(CALL, THOUGHT, SAID)], [CALL, RESULT, THOUGHT, SAID]),
        (
            [EARLY_ANSWER, done(THOUGHT), *wire.step(), done(SAID), completed(THOUGHT, SAID, CALL)],
            [THOUGHT, SAID, CALL, RESULT],
        ),
        ([EARLY_ANSWER, done(CALL), delta("Up"), completed(CALL, RESULT, SAID)], [CALL, RESULT, SAID]),
        ([done(SAID), done(CALL), completed(CALL, RESULT, SAID)], [CALL, RESULT, SAID]),
        (
            [EARLY_ANSWER, added(THOUGHT), *wire.step(), done(SAID), done(THOUGHT), completed(THOUGHT, CALL, SAID)],
            [THOUGHT, CALL, RESULT, SAID],
        ),
        # With no `added` and no index, the agent has given no other order.
        ([delta("Up"), done(CALL), done(RESULT), done(SAID)], [CALL, RESULT, SAID]),
    ],
)
def test_the_next_segment_and_the_next_turn_get_the_agents_order(events, meant):
    stitched = Stitched().play(created(), *events, checkpoint()).play(message("End", "last"))
    assert wire.kinds(stitched.requests[1][1:-2]) == wire.kinds(meant)
    for history in (AgentHistory(stitched.entries, []), AgentHistory([], stitched.entries)):
        sent = json.loads(history.payload({}, "input", [], 2**20, "fail").data)["input"]
        assert sent[:-1] == stitched.requests[1]


def test_a_late_item_moves_no_further_than_the_bound():
    others = [message("Up", f"m{number}") for number in range(MAX_OVERTAKEN + 3)]
    stitched = Stitched().play(added(THOUGHT), *others, done(THOUGHT), checkpoint()).play(message("End", "last"))
    assert stitched.requests[1][1:].index(THOUGHT) == 3


def test_a_new_holder_stores_each_entry_that_the_last_one_did_not_even_if_it_is_a_move():
    entries = Stitched().play(*LATE_THOUGHT, message("End", "last")).entries[1:]
    assert [each.kind for each in entries] == ["output", "output", "revision", "output"]
    for stored in range(len(entries)):
        assert CatchUp([], stored).unseen([], entries) == ([], entries[stored:])


def history_after(*events):
    return Stitched().play(created(), *events, checkpoint()).play(message("End", "last")).requests[1][1:-2]


@pytest.mark.parametrize("ids", [("x", "y"), (None, None), ("__fake_id__", "__fake_id__")])
def test_a_call_that_is_finished_after_its_result_is_one_call_whatever_its_id(ids):
    calls = [CALL | {"call_id": key, "arguments": f'{{"for":"{key}"}}'} for key in "ab"]
    history = history_after(
        *(added(call | {"id": ids[0], "arguments": ""}, output_index=index) for index, call in enumerate(calls)),
        *map(wire.result, "ab"),
        *(done(call | {"id": ids[1]}, output_index=index) for index, call in enumerate(calls)),
    )
    assert [item.get("arguments") or item["output"] for item in history] == ['{"for":"a"}', '{"for":"b"}', "42", "42"]


def test_a_call_that_was_stored_after_its_result_is_deleted_with_it():
    entries = Stitched().play(created(), done(RESULT | {"id": "out"}), completed(CALL, RESULT)).entries
    assert with_its_replies(entries, "c1") == with_its_replies(entries, "out") == ["c1", "out"]


@pytest.mark.parametrize(("deleted", "left"), [("rs", [SAID]), ("m1", [])])
def test_a_move_brings_no_deleted_item_back(deleted, left):
    entries = [each for each in Stitched().play(*LATE_THOUGHT).entries if not each.shown or each.shown["id"] != deleted]
    assert json.loads(AgentHistory(entries, []).payload({}, "input", [], 2**20, "fail").data)["input"][1:] == left
