"""Messages that an agent could not read beside the answers to its approvals. The next segment that can, takes them."""

from proxy.protocol.model.items import is_message
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Turn


def carried_by(turn: Turn) -> list[Json]:
    """Those that go with the planned segment."""
    reason = turn.planned.reason if turn.planned else "start"
    return [] if reason == "answers" or (reason == "start" and turn.opens_by_resuming) else turn.held_back


def need_a_segment(turn: Turn) -> bool:
    """Instructions alone ask for nothing, so they wait for the next turn."""
    return any(is_message(item, "user") for item in turn.held_back)
