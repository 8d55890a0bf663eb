"""Everything that can happen to a held turn. An input says what happened, and never what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from proxy.protocol.history import Edit
from proxy.protocol.jsonio import Json
from proxy.protocol.segment import SegmentReport
from proxy.turn.change import Change
from proxy.turn.record import Turn


class Input:
    pass


class Begun(Input):
    """The turn was just stored, with its first segment marked."""


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["route_gone", "history_gone"]
    detail: str


@dataclass(frozen=True)
class Adopted(Input):
    """The turn was taken up from the store. `accepted`: the agent had accepted the marked segment."""

    items: Sequence[Json]
    accepted: bool = False
    # The former holder did not let go.
    forced: bool = False
    obstacle: Obstacle | None = None


@dataclass(frozen=True)
class Prepared(Input):
    """The segment's request is built and has its credential."""

    edits: Sequence[Edit] = ()
    size: int = 0


class Accepted(Input):
    """The agent answered with a stream."""


@dataclass(frozen=True)
class Progress:
    """A look at the segment under way. The two times are seconds of silence."""

    since_bytes: float = 0
    since_event: float = 0
    has_checkpoint: bool = False
    silence_expected: bool = False
    between_steps: bool = False


@dataclass(frozen=True)
class Progressed(Input):
    """The agent sent its first event, finished an item, or sent the event that `WakeAt` asked to hear of."""

    progress: Progress
    is_first: bool = False


@dataclass(frozen=True)
class TimerFired(Input):
    progress: Progress | None = None


How = Literal["too_large", "not_signed_in", "not_sent", "status", "stream_ended", "overflowed", "unreadable", "closed"]


@dataclass(frozen=True)
class SegmentEnded(Input):
    how: How
    detail: str = ""
    report: SegmentReport = field(default_factory=SegmentReport)
    # Whether the agent had said all that it meant to.
    complete: bool = False
    # The turn's whole output, with every item closed.
    items: Sequence[Json] = ()
    status: int | None = None
    retry_after: float | None = None
    # A fingerprint of the credential that was used, and whether another one can be had now.
    credential: str = ""
    can_renew: bool = False


@dataclass(frozen=True)
class Committed(Input):
    change: Change
    stored: Turn


@dataclass(frozen=True)
class RecordChanged(Input):
    """Nothing was written, because somebody else had changed the record."""

    stored: Turn


@dataclass(frozen=True)
class Recalled(Input):
    """The answer to `Recall`. If it was not `in_time`, the store may have the write."""

    in_time: bool


class Nudged(Input):
    """Somebody may have changed the record."""


@dataclass(frozen=True)
class StopRequested(Input):
    cause: str


class CredentialOffered(Input):
    """The owner showed a credential that this turn had not seen."""


class CallerStoppedWaiting(Input):
    """The first caller can wait no longer for the agent's first status."""


class ReaderCame(Input):
    pass


class ReaderLeft(Input):
    """This instance has no reader any more, or a poll came and went."""


@dataclass(frozen=True)
class ReadersReported(Input):
    """The answer to `AskAboutReaders`: for how many seconds no other instance has had one."""

    unseen_for: float


class Draining(Input):
    """The instance takes no new work, and waits for its turns to end or move."""


class ShuttingDown(Input):
    """The instance waits no longer."""


@dataclass(frozen=True)
class StoreLost(Input):
    """Repeated during an outage. `backlog`: the unstored bytes of this turn and of all smaller ones."""

    down_for: float
    cause: str
    backlog: int = 0


class Lost(Input):
    """Another holder has the turn, or it is gone."""
