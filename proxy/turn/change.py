"""What goes into a rule and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from proxy.protocol.history import Edit
from proxy.protocol.items import Entry
from proxy.protocol.jsonio import Json
from proxy.protocol.segment import SegmentReport
from proxy.turn.failures import Failure
from proxy.turn.record import Turn


@dataclass(frozen=True)
class Limits:
    max_segments: int
    max_duration: float
    max_wait: float
    recover: int


@dataclass(frozen=True)
class Outcome:
    """How a segment ended. `refused` alone proves that the agent did not start on it."""

    kind: Literal["complete", "cut", "broken", "refused"]
    report: SegmentReport = field(default_factory=SegmentReport)
    failure: Failure | None = None
    status: int | None = None
    retryable: bool = False
    retry_after: float | None = None


@dataclass(frozen=True)
class Facts:
    """What the holder of a turn knows and its record may not."""

    now: float
    limits: Limits
    items: Sequence[Json] = ()
    accepted: bool = False
    stalled_since: float | None = None
    edits: Sequence[Edit] = ()
    halt: Failure | None = None
    leaving: bool = False
    has_credential: bool = True
    # The first caller still waits for its headers, so a refusal can go to it as it came.
    caller_waiting: bool = False


@dataclass
class Change:
    """A turn's next record, and what is committed with it. Rules build one up; nothing else is mutated."""

    turn: Turn
    events: list[Json] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    new_items: list[Json] = field(default_factory=list)
    discard: bool = False

    def set(self, **fields: Any) -> None:
        self.turn = replace(self.turn, **fields)

    def set_leg(self, **fields: Any) -> None:
        assert self.turn.leg is not None
        self.set(leg=replace(self.turn.leg, **fields))
