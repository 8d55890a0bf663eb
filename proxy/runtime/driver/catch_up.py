"""How a new holder finds its place in a segment: it reads the agent's log from the start, beside the turn's own."""

from collections import deque
from collections.abc import Sequence

from proxy.agents.interface import BrokenLogError
from proxy.agents.restarts import AGENT_RESTARTED
from proxy.protocol.model import events as event_types
from proxy.protocol.model.items import Entry
from proxy.protocol.model.revisions import is_move
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.inputs import AgentRun

_FROM_THE_AGENT = (event_types.ITEM_REVISED, AGENT_RESTARTED)


def run_mark(run: AgentRun, segment: int, left_as: str | None = None) -> Json:
    """Goes into the log ahead of the run's events, so the store never has those without the way back to the run."""
    mark = {"id": run.id, "session": run.session, "segment": segment}
    return {"type": "keepalive", "agent_run": mark | ({"left_as": left_as} if left_as else {})}


def sign_of(event: Json) -> int | None:
    """What an event is known by when it is made again. None if the agent's log does not lead to it."""
    if "longtask" in event and event["longtask"].get("event") not in _FROM_THE_AGENT:
        return None
    item_id = event["item"]["id"] if event["type"] == event_types.ITEM_DONE else event.get("item_id")
    return hash(ascii((event["type"], event.get("output_index"), item_id, event.get("delta"))))


class CatchUp:
    """Owns what the turn's log already has of the segment. The same events, stitched again, give the same again."""

    __slots__ = ("_entry_count", "_signs")

    def __init__(self, signs: Sequence[int], entries: Sequence[Entry]) -> None:
        self._signs = deque(signs)
        # Moves do not count, because a holder of an older release stored none.
        self._entry_count = sum(not is_move(entry) for entry in entries)

    @property
    def is_done(self) -> bool:
        return not (self._signs or self._entry_count)

    def unseen(self, events: Sequence[Json], entries: Sequence[Entry]) -> tuple[Sequence[Json], Sequence[Entry]]:
        """Nothing, until the last stored event has been matched."""
        counted = [position for position, entry in enumerate(entries) if not is_move(entry)]
        known_events = min(len(events), len(self._signs))
        known = min(len(counted), self._entry_count)
        known_entries = counted[known] if 0 <= known < len(counted) else len(entries)
        self._entry_count -= known
        is_same = all(sign_of(event) == self._signs.popleft() for event in events[:known_events])
        events = events[known_events:]
        entries = entries[known_entries:]
        if not is_same or ((events or entries) and not self.is_done):
            self._entry_count = -1
            raise BrokenLogError("the agent's log no longer has the events that it sent before")
        return events, entries
