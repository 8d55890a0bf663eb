"""How a new holder finds its place in a segment: it reads the agent's log from the start, beside the turn's own."""

from collections import deque
from collections.abc import Sequence

from proxy.agents.interface import AGENT_RESTARTED, BrokenLogError
from proxy.protocol.model import events as event_types
from proxy.protocol.model.items import Entry, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.inputs import AgentRun

_FROM_THE_AGENT = (event_types.ITEM_REVISED, AGENT_RESTARTED)
# A hash of an event's place, and its text if it is a delta.
Sign = tuple[int, str]


def run_mark(run: AgentRun, segment: int, left_as: str | None = None) -> Json:
    """Goes into the log ahead of the run's events, so the store never has those without the way back to the run."""
    mark = {"id": run.id, "session": run.session, "segment": segment}
    return {"type": "keepalive", "agent_run": mark | ({"left_as": left_as} if left_as else {})}


def sign_of(event: Json) -> Sign | None:
    """What an event is known by when it is made again. None if the agent's log does not lead to it."""
    if "longtask" in event and event["longtask"].get("event") not in _FROM_THE_AGENT:
        return None
    item_id = event["item"]["id"] if event["type"] == event_types.ITEM_DONE else event.get("item_id")
    return hash(ascii((event["type"], event.get("output_index"), item_id))), string_at(event, "delta")


class CatchUp:
    """Owns what the turn's log already has of the segment. The same events, stitched again, give the same again."""

    def __init__(self, signs: Sequence[Sign], entry_count: int) -> None:
        self._signs = deque(signs)
        self._entry_count = entry_count

    @property
    def is_done(self) -> bool:
        return not (self._signs or self._entry_count)

    def unseen(self, events: Sequence[Json], entries: Sequence[Entry]) -> tuple[Sequence[Json], Sequence[Entry]]:
        """Nothing, until the last stored event has been matched."""
        known = min(len(entries), max(0, self._entry_count))
        self._entry_count -= known
        events = list(filter(None, map(self._unseen_of, events)))
        if self._entry_count < 0 or ((events or entries[known:]) and not self.is_done):
            self._entry_count = -1
            raise BrokenLogError("the agent's log no longer has the events that it sent before")
        return events, entries[known:]

    def _unseen_of(self, event: Json) -> Json | None:
        """Deltas are compared as text: a holder with another token holds back other ends of them."""
        place, text = sign_of(event) or (0, "")
        while self._signs:
            stored_place, stored = self._signs.popleft()
            if stored_place != place or not (text.startswith(stored) or stored.startswith(text)):
                self._entry_count = -1
                return None
            if rest := stored[len(text) :]:
                self._signs.appendleft((place, rest))
            if not (text := text[len(stored) :]):
                return None
        return event | {"delta": text} if text else event
