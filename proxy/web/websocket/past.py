"""What a socket remembers of the turns that it began."""

import contextlib
from dataclasses import dataclass, field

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


class PastTurns:
    """Owns the newest of them. One made with `store: false` is kept by counting as its reader."""

    def __init__(self, presence: Presence) -> None:
        self._presence = presence
        self.by_id: dict[str, PastTurn] = {}
        # Those made with `store: false` that may be built on.
        self.unstored: set[str] = set()

    def add(self, turn: Turn, stream_id: str | None) -> PastTurn:
        past = self.by_id[turn.id] = PastTurn(stream_id)
        if not turn.request.store:
            past.keeping.enter_context(self._presence.following(turn))
            self.unstored.add(turn.id)
        return past

    def forget_all_but(self, count: int) -> list[PastTurn]:
        forgotten = []
        while len(self.by_id) > count:
            turn_id = next(iter(self.by_id))
            self.unstored.discard(turn_id)
            forgotten.append(self.by_id.pop(turn_id))
            forgotten[-1].keeping.close()
        return forgotten
