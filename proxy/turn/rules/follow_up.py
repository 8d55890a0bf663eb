"""What a follow-up carries beyond the history so far. It joins the turn only once the agent has it."""

from collections.abc import Sequence

from proxy.protocol.model import dialect, events
from proxy.protocol.model.ids import derived_id
from proxy.protocol.model.items import (
    RESULT,
    Entry,
    EntryKind,
    call_key,
    call_result,
    for_clients,
    type_of,
    user_message,
)
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import history_edits
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.rules import approvals, steering

NOT_RUN = "The user approved this call, but the task ended before the call was made. It did not run."


def go_on_text(failure: Failure | None) -> str:
    why = f" It ended early ({failure.code.replace('_', ' ')})." if failure else ""
    return f"Continue the task from where it stopped.{why} Do not repeat work that is already done."


def message_entry(kind: EntryKind, item_id: str, text: str) -> Entry:
    message = user_message(text)
    return Entry(kind, for_clients(message, {"id": item_id}), message)


def add_item(change: Change, items: Sequence[Json], item: Json) -> None:
    """Put an item of the proxy's making on the stream, after `items` and whatever the change has added."""
    index = len(items) + len(change.new_items)
    change.events += events.whole_item(index, item)
    change.new_items.append(item)


def add_answers(change: Change, items: Sequence[Json], carried: bool = True) -> None:
    """A grant that the agent never got must not run its tool later, so its history has a result that says so."""
    for entry in approvals.answer_entries(change.turn):
        assert entry.shown is not None
        is_result = type_of(entry.shown) == RESULT
        change.entries.append(entry if carried or is_result else _not_carried(change, entry))
        if is_result:
            add_item(change, items, entry.shown)


def _not_carried(change: Change, answer: Entry) -> Entry:
    """A denial is just left out, since a request with no answer counts as denied."""
    assert answer.sent is not None
    if not answer.sent["approve"]:
        return Entry(answer.kind, answer.shown, None)
    key = call_key(answer.sent)
    change.set(edits=history_edits.merged(change.turn.edits, [("approval_not_run", key)]))
    # An agent that keeps the history still waits for a decision, and makes the result itself.
    return Entry(answer.kind, answer.shown, None if change.turn.agent_session else call_result(key, NOT_RUN))


def additions_of(turn: Turn, items: Sequence[Json]) -> Change:
    assert turn.planned is not None
    change = Change(turn)
    if turn.planned.reason == "answers" or turn.state == "waiting":
        change.events.append(events.notice("resumed", segment=turn.segments))
    add_answers(change, items)
    if checkpoint := turn.planned.checkpoint:
        change.entries += [
            Entry("checkpoint", None, each) for each in (checkpoint, dialect.checkpoint_reply(checkpoint))
        ]
    if turn.planned.reason == "held_back":
        # The history already has the messages. A new holder still needs an entry where the segment begins.
        change.entries.append(Entry("checkpoint", None, None))
    if steer := steering.in_state(turn, "reading"):
        change.entries.append(message_entry("steer", steer.id, steer.text))
        change.events.append(events.notice("steer_read", **steer.view() | {"state": "read"}))
    elif turn.planned.needs_message:
        item_id = derived_id("msg", turn.id, f"s{turn.segments}")
        change.entries.append(message_entry("recovery", item_id, go_on_text(None)))
    return change
