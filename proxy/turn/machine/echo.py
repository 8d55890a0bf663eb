"""A turn that ends as the one before it did. The agent is not called."""

from collections.abc import Sequence

from proxy.protocol.model.events import CREATED
from proxy.protocol.model.ids import derived_id
from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json
from proxy.turn.machine import ending
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.rules import follow_up
from proxy.turn.views.response import response_of


def begin_and_end(turn: Turn, last: Turn, answer: Sequence[Json]) -> Change:
    change = Change(turn, [{"type": CREATED, "response": response_of(turn, [])}])
    for number, message in enumerate(answer):
        shown = message | {"id": derived_id("msg", turn.id, f"e{number}")}
        change.entries.append(Entry("output", shown, None))
        follow_up.add_item(change, (), shown)
    for asked in last.pending:
        follow_up.add_item(change, (), asked.item)
    change.turn = turn.entering(last.state, turn.created_at)
    change.set(holder=None, failure=last.failure, incomplete_reason=last.incomplete_reason)
    change.set(pending=last.pending, side_outputs=last.side_outputs)
    ending.announce(change, ())
    return change
