"""What a rule wants committed."""

from dataclasses import dataclass, field, replace
from typing import Any

from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.copies import copied
from proxy.turn.model.record import Turn


@dataclass
class Change:
    """A turn's next record, and what is committed with it. Rules build one up."""

    turn: Turn
    events: list[Json] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    new_items: list[Json] = field(default_factory=list)
    # The turn is deleted, and its caller gets the agent's refusal instead.
    discard: bool = False
    # No output is stored with it. A reader then gets the items from the turn's entries.
    bare: bool = False
    # What those who do not follow the turn are told, as types of webhook.
    news: list[str] = field(default_factory=list)
    # The next segment waits for a reader.
    paused: bool = False
    # Seconds until a refused segment is sent again.
    retry_in: float | None = None

    def set(self, **fields: Any) -> None:
        if any(getattr(self.turn, name) is not value for name, value in fields.items()):
            self.turn = copied(self.turn, **fields)

    def set_planned(self, **fields: Any) -> None:
        assert self.turn.planned is not None
        self.set(planned=replace(self.turn.planned, **fields))
