"""A turn that ends as the one before it did. The agent is not called."""

from proxy.protocol.model.events import CREATED
from proxy.protocol.model.ids import derived_id
from proxy.protocol.model.items import Entry
from proxy.turn.machine import committing, ending
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.rules import follow_up
from proxy.turn.rules.needless_results import Echo
from proxy.turn.views.response import response_of


def begin_and_end(turn: Turn, echo: Echo) -> Change:
    change = Change(turn, [{"type": CREATED, "response": response_of(turn, [])}])
    end(change, echo)
    return change


def end(change: Change, echo: Echo) -> None:
    turn = change.turn
    last = echo.ended
    for number, message in enumerate(echo.answer):
        shown = message | {"id": derived_id("msg", turn.id, f"e{number}")}
        change.entries.append(Entry("output", shown, None))
        follow_up.add_item(change, (), shown)
    for request in echo.requests:
        follow_up.add_item(change, (), request)
    change.turn = turn.entering(last.state, turn.since)
    change.set(holder=None, planned=None, failure=last.failure, incomplete_reason=last.incomplete_reason)
    change.set(pending=last.pending, side_outputs=last.side_outputs)
    change.news = committing.news_between(turn, change.turn)
    ending.announce(change, ())
