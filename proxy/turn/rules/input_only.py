"""A turn that only stores its input, for a later one to build on. The agent is not called."""

from dataclasses import replace

from proxy.protocol.model.events import CREATED
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.views.response import response_of


def begin_and_end(turn: Turn, new_items: int) -> Change:
    # The next turn finds these items at the end of its history, and counts them itself.
    turn = replace(turn, unsent_items=max(0, turn.unsent_items - new_items))
    ended = replace(turn.entering("completed", turn.created_at), holder=None)
    events = [(CREATED, turn), ("response.completed", ended)]
    return Change(ended, [{"type": kind, "response": response_of(each, [])} for kind, each in events])
