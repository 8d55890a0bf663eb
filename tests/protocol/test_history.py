import json

import pytest

from proxy.protocol.model.calls import UNKNOWN_OUTCOME
from proxy.protocol.model.items import Entry, approval_response
from proxy.simulator import check_history
from proxy.turn.history import repair
from proxy.turn.history.transcript import AgentHistory, TooLargeError
from proxy.turn.model.failures import SENTENCES, TABLE
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import message_item, user

CALL, RESULT, ASK = wire.call()["item"], wire.result()["item"], wire.approval("c1")["item"]
UNKNOWN = RESULT | {"output": UNKNOWN_OUTCOME}
MCP_CALL = {"type": "mcp_call", "id": "mcp1", "approval_request_id": "c1", "output": "sent"}
YES, NO = approval_response("c1", True), approval_response("c1", False)


@pytest.mark.parametrize(
    ("given", "carried_before", "valid", "edits"),
    [
        ([CALL, RESULT], 0, [CALL, RESULT], []),
        ([CALL, user("Go")], 0, [CALL, UNKNOWN, user("Go")], ["outcome_unknown"]),
        ([CALL, CALL, RESULT], 0, [CALL, CALL, RESULT, UNKNOWN], ["outcome_unknown"]),
        ([CALL, user("Go"), CALL, RESULT], 0, [CALL, UNKNOWN, user("Go"), CALL, RESULT], ["outcome_unknown"]),
        ([ASK, user("Go")], 0, [ASK, NO, user("Go")], ["approval_denied"]),
        ([ASK, YES], 1, [ASK, YES], []),
        ([ASK, YES, user("Go")], 2, [ASK, UNKNOWN, user("Go")], ["outcome_unknown"]),
        ([ASK, NO, user("Go")], 2, [ASK, NO, user("Go")], []),
        ([ASK, YES, MCP_CALL, user("Go")], 3, [ASK, YES, MCP_CALL, user("Go")], []),
        ([ASK, YES, RESULT], 0, [ASK, RESULT], ["approval_response_dropped"]),
    ],
)
def test_every_call_and_approval_gets_an_end(given, carried_before, valid, edits):
    repaired = repair.repaired(given, carried_before)
    assert (repaired.items, [kind for kind, _ in repaired.edits]) == (valid, edits)
    if MCP_CALL not in valid:  # the Supervisor has no such item
        check_history([user("Why?"), *valid])


@pytest.mark.parametrize(("arguments", "kept"), [('{"topic":"sales"}', 2), ('{"next_actions":["More"]}', 0)])
def test_a_call_named_as_the_suggestions_stays_or_goes_with_its_result(arguments, kept):
    pair = [CALL | {"name": "suggest_next_actions", "arguments": arguments}, RESULT]
    assert repair.without_own_items(pair, SENTENCES).items == pair[:kept]


def test_the_proxys_own_items_are_dropped_with_or_without_their_ids():
    sentence = TABLE["cancelled"].message
    given = [
        message_item("Anything", "ltp_1_message"),
        CALL | {"call_id": "ltp_1_next", "name": "suggest_next_actions"},
        RESULT | {"call_id": "ltp_1_next"},
        {"role": "assistant", "content": f"\n\n{sentence}"},
        {"role": "assistant", "content": f"Half\n\n{sentence}"},
        user(sentence),
    ]
    assert repair.without_own_items(given, SENTENCES).items == [
        {"role": "assistant", "content": "Half"},
        user(sentence),
    ]


def fitted(items, limit, on_overflow="trim"):
    own = [Entry("input", None, items[0]), *(Entry("output", None, item) for item in items[1:])]
    payload = AgentHistory([], own).payload({}, "input", [], limit, on_overflow)
    assert len(payload.data) <= limit
    return json.loads(payload.data)["input"]


@pytest.mark.parametrize("character", ["x", "é", "😀", '"', "\ud800"])
def test_the_oldest_large_items_are_trimmed_and_no_more_than_needed(character):
    big = RESULT | {"output": character * 20_000}
    items = [user("u" * 5000), message_item(character * 20_000), CALL, big, CALL, big, CALL, big]
    size = len(
        AgentHistory([Entry("output", None, each) for each in items], []).payload({}, "input", [], 2**30, "fail").data
    )
    sent = fitted(items, size * 5 // 8)
    assert [("[trimmed by longtask-proxy" in str(item)) for item in sent] == [False, True, False, True, *[False] * 4]


@pytest.mark.parametrize(
    "items",
    [
        [user("u" * 9000)],
        [user("Why?"), CALL, RESULT | {"output": "x" * 9000}, wire.checkpoint()["item"], user("Steer")],
    ],
)
def test_user_messages_and_the_newest_step_are_never_trimmed(items):
    with pytest.raises(TooLargeError, match="max_request_bytes is 5000"):
        fitted(items, 5000)


def test_the_last_step_of_an_earlier_turn_is_not_the_newest():
    earlier = [Entry("output", None, item) for item in (user("Why?"), CALL, RESULT | {"output": "x" * 9000})]
    assert (
        len(AgentHistory(earlier, [Entry("input", None, user("And?"))]).payload({}, "input", [], 5000, "trim").data)
        <= 5000
    )


def test_on_overflow_fail_trims_nothing():
    with pytest.raises(TooLargeError, match="on_overflow"):
        fitted([user("Why?"), message_item("x" * 9000), CALL, RESULT], 5000, "fail")


@pytest.mark.parametrize(
    ("outputs", "joined"),
    [
        (["running", "12"], "running\n\n12"),
        (["a", "b", "a"], "a\n\nb"),
        ([[{"type": "input_text", "text": text}] for text in "ab"], [{"type": "input_text", "text": t} for t in "ab"]),
    ],
)
def test_different_results_for_one_call_are_all_shown_and_reach_the_agent_as_one(outputs, joined):
    results = [wire.result(output=output) for output in outputs]
    stitched = Stitched().play(wire.call(), *results, wire.checkpoint()).play(wire.message("End"))
    response = stitched.final()
    assert [item["output"] for item in response["output"][1:3]] == outputs[:2]
    assert [item["output"] for item in stitched.requests[1] if "output" in item] == [joined]
    assert response["longtask"]["history_edits"] == {"results_joined": {"count": 1, "ids": ["c1"]}}
