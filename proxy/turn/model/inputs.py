"""Everything that can happen to a held turn. An input says what happened, and never what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from proxy.protocol.stitch.segment import SegmentReport
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change


class Input:
    pass


class Begun(Input):
    """The turn was just stored, with its first segment marked."""


@dataclass(frozen=True)
class AgentRun:
    """What the agent calls a segment's run, and the conversation that it keeps."""

    id: str
    session: str | None = None


@dataclass(frozen=True)
class ReplyHead:
    status: int
    request_id: str | None = None


@dataclass(frozen=True)
class DataRefused(Input):
    """The store works, but will not take what this turn has to write."""

    reason: str
    times: int = 1


@dataclass(frozen=True)
class Adopted(Input):
    """The turn was taken up, and this is what the store has of it."""

    entry_count: int
    # The former holder did not let go.
    forced: bool = False
    agent_run: AgentRun | None = None
    # What the last holder's `CloseAgent` said of that run.
    left_as: str | None = None
    items: Sequence[Json] = ()
    # Whether a route still leads to its agent, and why its history cannot be had.
    has_route: bool = True
    history_error: str | None = None
    refused: DataRefused | None = None


@dataclass(frozen=True)
class Prepared(Input):
    """The segment's request is built and has its credential."""

    edits: Sequence[tuple[str, str]] = ()
    size: int = 0


@dataclass(frozen=True)
class Accepted(Input):
    """The agent has started on the segment."""

    reply: ReplyHead = field(default_factory=lambda: ReplyHead(200))


@dataclass(frozen=True)
class RunNamed(Input):
    agent_run: AgentRun


@dataclass(frozen=True)
class AgentRestarted(Input):
    """The agent began its run again. `count` is from the run's start, so every holder comes to the same."""

    count: int


@dataclass(frozen=True)
class Disconnected(Input):
    """The connection to a run that goes on is lost, or a new one could not be had."""

    detail: str
    # Whether that connection brought an event which was not known before.
    had_news: bool = False
    status: int | None = None
    retry_after: float | None = None
    credential: str = ""
    can_renew: bool = False


class Reattached(Input):
    """The agent's log is being read again."""


@dataclass(frozen=True)
class AgentCancelled(Input):
    """The answer to `CancelAgent`. `stopped` is None if the agent did not say."""

    segment: int
    stopped: bool | None


@dataclass(frozen=True)
class Progress:
    """A look at the segment under way. The two times are seconds of silence."""

    since_bytes: float = 0
    since_event: float = 0
    # A checkpoint or an error has come, so little more can follow.
    is_ending: bool = False
    silence_expected: bool = False
    between_steps: bool = False


@dataclass(frozen=True)
class Progressed(Input):
    """The agent sent its first event, finished an item, or sent the event that `WakeAt` asked to hear of."""

    progress: Progress
    is_first: bool = False
    # The turn's output itself, not a copy. It is for observers to look at, at once.
    items: Sequence[Json] = ()


@dataclass(frozen=True)
class TimerFired(Input):
    progress: Progress | None = None


How = Literal[
    "too_large",
    "unfit",
    "not_signed_in",
    "not_sent",
    "status",
    "busy",
    "session_lost",
    "stream_ended",
    "overflowed",
    "unreadable",
    "restarted",
    "closed",
]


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
    request_id: str | None = None
    trace_id: str | None = None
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


class Nudged(Input):
    """Somebody may have changed the record."""


@dataclass(frozen=True)
class StopRequested(Input):
    cause: str
    by: str | None = None


class CredentialOffered(Input):
    """The owner showed a credential that this turn had not seen."""


class CallerStoppedWaiting(Input):
    """The first caller can wait no longer for the agent's first status."""


@dataclass(frozen=True)
class ReadersChanged(Input):
    # Whether this instance has one.
    followed: bool


class Polled(Input):
    """The owner asked about the turn."""


@dataclass(frozen=True)
class ReadersReported(Input):
    """The answer to `AskAboutReaders`: for how many seconds no other instance has had one."""

    unseen_for: float
    # While the store was down, no other instance could report its readers.
    store_up_for: float = float("inf")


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
