"""The machine's state: all that the holder of a turn knows about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from proxy.protocol.stitch.segment import SegmentReport
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.commands import Commit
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
    retry_after: float | None = None
    credential: str = ""
    can_renew: bool = False


@dataclass(slots=True)
class Run:
    """One holder's time with a turn. `machine.handle` changes a copy, so whoever has a Run has a snapshot."""

    # The record as the store last had it.
    turn: Turn
    limits: Limits
    # How long a turn may wait for its agent or a credential.
    max_wait: float
    now: float
    agent: Abilities = Abilities()
    phase: Phase = "new"

    # What the record does not have yet.
    items: Sequence[Json] = ()
    open_calls: Sequence[Json] = ()
    edits: Json = field(default_factory=dict)
    accepted: bool = False
    stalled_since: float | None = None
    outcome: Outcome | None = None
    out_of_step: bool = False
    # The kind of obstacle that the turn was taken up with.
    obstacle: str | None = None
    writing: Commit | None = None

    # The segment under way.
    marked_at: float = 0
    first_try_at: float | None = None
    last_ended_at: float | None = None
    look_at: float = 0
    retry_at: float = 0
    # From the moment of sending, the agent may be at work.
    request_out: bool = False
    reply: ReplyHead | None = None
    trace_id: str | None = None
    agent_run: AgentRun | None = None
    restarts: int = 0

    # The connection to a run that outlives it, and the tries at another.
    attached_at: float = 0
    lost_at: float | None = None
    lost_because: str = ""
    tries: int = 0
    # The segment whose cancel is under way, and what came of the last.
    cancelling: int | None = None
    agent_stopped: bool | None = None
    # The agent did not confirm a cancel, so no further steer cuts a segment.
    runs_on: bool = False

    has_credential: bool = True
    has_new_credential: bool = False
    # The last try was already the second with a renewed credential.
    renewed: bool = False

    # The first caller still waits for its headers, so a refusal can go to it as it came.
    caller_waiting: bool = False
    followed: bool = False
    # A poll, or a reader at another instance, since the last segment was marked.
    asked_after: bool = False
    seen_at: float = 0
    asking_about_readers: bool = False

    leaving: bool = False
    # Why the turn must end here.
    halt: Failure | None = None
    stopped_by: str | None = None
    # When readers are told that end without waiting for the store, and whether they were.
    tell_at: float | None = None
    told: bool = False

    @property
    def max_segments(self) -> int:
        return min(self.limits.max_segments, self.turn.request.options.max_segments or self.limits.max_segments)

    @property
    def max_duration(self) -> float:
        return min(self.limits.max_duration, self.turn.request.options.max_duration or self.limits.max_duration)
