"""Items that a client refers to, or sends again."""

import pytest

from proxy.protocol.model.ids import Ids
from proxy.turn.history import resending
from proxy.turn.history.transcript import input_entries
from proxy.turn.model.errors import RequestError
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import message_item, user

CALL, RESULT, OTHER_RESULT = wire.call()["item"], wire.result()["item"], wire.result(output="43")["item"]
SAID, SAID_WITHOUT_ID = message_item("Looking"), {"role": "assistant", "content": "Looking"}
THOUGHT = {"type": "reasoning", "summary": []}


def sent(items, earlier, referenced=None):
    return [entry.sent for entry in input_entries(items, earlier, Ids("in_2"), referenced)[0]]


@pytest.mark.parametrize(
    ("before", "given", "new"),
    [
        ([SAID, CALL], [user("Why?"), SAID, CALL, RESULT], [RESULT]),
        ([SAID, CALL], [user("Why?"), SAID_WITHOUT_ID, CALL | {"id": "x", "arguments": "{ }"}, RESULT], [RESULT]),
        ([THOUGHT | {"id": "rs"}, CALL], [THOUGHT, CALL, RESULT], [RESULT]),
        ([SAID, CALL], [CALL, RESULT, user("Why?")], [RESULT, user("Why?")]),
        ([CALL, RESULT, SAID], [user("Why?"), CALL, RESULT, SAID_WITHOUT_ID, user("Why?")], [user("Why?")]),
        ([SAID], [user("Why?"), SAID, user("And?")], [user("And?")]),
        ([SAID], [user("Why?")], [user("Why?")]),
        ([SAID], [SAID_WITHOUT_ID, user("And?")], [SAID_WITHOUT_ID, user("And?")]),
        ([CALL, RESULT], [CALL, OTHER_RESULT], [CALL, OTHER_RESULT]),
    ],
)
def test_only_what_is_new_joins_the_history(before, given, new):
    earlier = Stitched().play(*map(wire.done, before)).entries
    entries, edits = input_entries(given, earlier, Ids("in_2"))
    assert [entry.sent for entry in entries] == new
    assert [kind for kind, _ in edits] == ["resent_item_dropped"] * (len(given) - len(new))


def test_a_reference_gives_the_agent_its_own_item_and_the_result_follows_a_renamed_call():
    long_call = wire.call("c" * 70)
    entry = Stitched().play(long_call).entries[1]
    given = [{"id": entry.shown["id"]}, wire.result(entry.shown["call_id"])["item"]]
    assert resending.referenced_ids(given) == [entry.shown["id"]]
    assert sent(given, [], {entry.shown["id"]: entry}) == [long_call["item"], wire.result("c" * 70)["item"]]


def test_a_reference_to_one_of_the_proxys_own_items_is_dropped():
    given = [{"type": "item_reference", "id": "ltp_1_message"}]
    assert sent(given, []) == []


@pytest.mark.parametrize("reference", [{"id": "nobody"}, {}, {"id": 7}])
def test_a_reference_to_nothing_is_refused(reference):
    with pytest.raises(RequestError, match="none of your stored turns"):
        sent([{"type": "item_reference"} | reference], [])
