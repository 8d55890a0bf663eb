"""The machine's state: all that the holder of a turn knows about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from proxy.protocol.stitch.segment import SegmentReport
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.commands import Commit
from proxy.turn.model.copies import copied
from proxy.turn.model.failures import Failure
from proxy.turn.model.inputs import AgentRun, ReplyHead
from proxy.turn.model.record import Turn

Phase = Literal[
    "new",
    "deciding",
    "backing_off",
    "paused",
    "preparing",
    "checking",
    "sending",
    "streaming",
    "reattaching",
    "cutting",
    "closing",
    "ended",
    "done",
]

UNSENT: tuple[Phase, ...] = ("preparing", "checking")
WATCHED: tuple[Phase, ...] = (*UNSENT, "sending", "streaming", "reattaching")
IN_SEGMENT: tuple[Phase, ...] = (*WATCHED, "cutting")
HOLDING: tuple[Phase, ...] = (*IN_SEGMENT, "new", "closing", "deciding", "backing_off", "paused")
UNDONE: tuple[Phase, ...] = (*HOLDING, "ended")


class Limits(Protocol):
    """The settings of a route that the rules read."""

    max_segments: int
    max_duration: float
    recover: int
    retry_statuses: list[int]
    retry_for: float
    idle_timeout: float
    stall_after: float
    abandon_after: float
    credential_wait: float
    time_limit_pattern: str | None


@dataclass(frozen=True, slots=True)
class Abilities:
    """What the rules need to know of a turn's agent."""

    # A run outlives its connection, and its log can be read again.
    reattaches: bool = False
    # It knows a request that it already has, and does not run it twice.
    knows_repeats: bool = False
    can_cancel: bool = False
    asks_at_time_limit: bool = False


@dataclass(frozen=True)
class Outcome:
    """What a segment's end means. Only `unsent` and `refused` prove that the agent did not start on it."""

    kind: Literal["complete", "cut", "broken", "refused", "unsent", "detached"]
    failure: Failure | None = None
    report: SegmentReport = field(default_factory=SegmentReport)
    status: int | None = None
    retryable: bool = False
    # The agent is still ending the last run, which is no reason to trouble the caller.
    is_busy: bool = False
    # The agent no longer has the session that the segment named.
    has_lost_session: bool = False
    retry_after: float | None = None
    credential: str = ""
    can_renew: bool = False


@dataclass(slots=True)
class Attempt:
    """One try at the marked segment, until what follows from it is committed."""

    look_at: float
    # From the moment of sending, the agent may be at work.
    is_sent: bool = False
    accepted: bool = False
    attached_at: float = 0
    stalled_since: float | None = None
    reply: ReplyHead | None = None
    trace_id: str | None = None
    agent_run: AgentRun | None = None
    restarts: int = 0


@dataclass(slots=True)
class Reconnection:
    """The tries at another connection to a run that outlived its last."""

    since: float
    because: str
    retry_at: float
    tries: int = 0


@dataclass(slots=True)
class Cancels:
    # The segment whose cancel is under way, and what came of the last.
    segment: int | None = None
    agent_stopped: bool | None = None
    # The agent did not confirm one, so no further steer cuts a segment.
    unconfirmed: bool = False


@dataclass(slots=True)
class Credentials:
    at_hand: bool = True
    is_new: bool = False
    # The last try was already the second with a renewed credential.
    renewed: bool = False


@dataclass(slots=True)
class Audience:
    # The first caller still waits for its headers, so a refusal can go to it as it came.
    caller_waiting: bool = False
    followed: bool = False
    # A poll, or a reader at another instance, since the last segment was marked.
    asked_after: bool = False
    seen_at: float = 0
    asking_elsewhere: bool = False


@dataclass(slots=True)
class Times:
    marked_at: float = 0
    first_try_at: float | None = None
    last_ended_at: float | None = None
    # When a back-off is over, or a paused turn asks about readers again.
    retry_at: float = 0


@dataclass(frozen=True)
class Halt:
    """Why the turn must end here."""

    failure: Failure
    stopped_by: str | None = None


@dataclass(slots=True)
class Run:
    """One holder's time with a turn. `table.handle` changes a copy, so whoever has a Run has a snapshot."""

    # The record as the store last had it.
    turn: Turn
    limits: Limits
    # How long a turn may wait for its agent or a credential.
    max_wait: float
    now: float
    agent: Abilities = Abilities()
    phase: Phase = "new"
    # The instance drains, and whether it would do so only for a set time.
    leaving: bool = False
    has_deadline: bool = False

    # What the record does not have yet.
    items: Sequence[Json] = ()
    edits: Json = field(default_factory=dict)
    out_of_step: bool = False
    writing: Commit | None = None
    # How often the store has refused the turn's data.
    refusals: int = 0

    attempt: Attempt | None = None
    reconnection: Reconnection | None = None
    outcome: Outcome | None = None
    halt: Halt | None = None
    cancels: Cancels = field(default_factory=Cancels)
    credentials: Credentials = field(default_factory=Credentials)
    audience: Audience = field(default_factory=Audience)
    times: Times = field(default_factory=Times)

    def copy_at(self, now: float) -> "Run":
        names = ("attempt", "reconnection", "cancels", "credentials", "audience", "times")
        return copied(self, now=now, **{name: copied(group) for name in names if (group := getattr(self, name))})

    @property
    def under_way(self) -> Attempt:
        """The attempt, in a phase that always has one."""
        assert self.attempt is not None
        return self.attempt

    @property
    def max_segments(self) -> int:
        return min(self.limits.max_segments, self.turn.request.options.max_segments or self.limits.max_segments)

    @property
    def max_duration(self) -> float:
        return min(self.limits.max_duration, self.turn.request.options.max_duration or self.limits.max_duration)
