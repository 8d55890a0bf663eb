"""What a socket remembers of the turns that it began."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import FIFOCache

from proxy.fronts.socket.steers import Submission
from proxy.runtime.cluster.presence import Presence
from proxy.turn.model.record import Turn

MAX_REMEMBERED = 1000


@dataclass(slots=True)
class PastTurn:
    stream_id: str | None
    # Steers that wait for the request that builds on it.
    waiting: list[Submission] = field(default_factory=list)
    keeping: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class PastTurns(FIFOCache[str, PastTurn]):
    """Owns the newest of them. One made with `store: false` is kept by counting as its reader."""

    def __init__(self, presence: Presence, on_forgotten: Callable[[PastTurn], None]) -> None:
        super().__init__(MAX_REMEMBERED)
        self._presence = presence
        self._on_forgotten = on_forgotten
        # Those made with `store: false` that may be built on.
        self.unstored: set[str] = set()

    def add(self, turn: Turn, past: PastTurn) -> None:
        self[turn.id] = past
        if not turn.request.store:
            past.keeping.enter_context(self._presence.following(turn))
            self.unstored.add(turn.id)

    def popitem(self) -> tuple[str, PastTurn]:
        turn_id, past = super().popitem()
        self.unstored.discard(turn_id)
        past.keeping.close()
        self._on_forgotten(past)
        return turn_id, past
