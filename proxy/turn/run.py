"""The machine's state: all that the holder of a turn knows about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from proxy.protocol.jsonio import Json
from proxy.protocol.segment import SegmentReport
from proxy.turn.commands import Commit
from proxy.turn.failures import Failure
from proxy.turn.record import Turn

Phase = Literal["new", "deciding", "backing_off", "preparing", "checking", "sending", "streaming", "closing", "done"]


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


@dataclass(frozen=True)
class Outcome:
    """What a segment's end means. Only `unsent` and `refused` prove that the agent did not start on it."""

    kind: Literal["complete", "cut", "broken", "refused", "unsent"]
    failure: Failure | None = None
    report: SegmentReport = field(default_factory=SegmentReport)
    status: int | None = None
    retryable: bool = False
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
    phase: Phase = "new"

    # What the record does not have yet.
    items: Sequence[Json] = ()
    edits: Json = field(default_factory=dict)
    accepted: bool = False
    stalled_since: float | None = None
    outcome: Outcome | None = None
    out_of_step: bool = False
    writing: Commit | None = None

    # The segment under way.
    marked_at: float = 0
    first_try_at: float | None = None
    last_ended_at: float | None = None
    look_at: float = 0
    retry_at: float = 0

    has_credential: bool = True
    has_new_credential: bool = False
    # The last try was already the second with a renewed credential.
    renewed: bool = False

    # The first caller still waits for its headers, so a refusal can go to it as it came.
    caller_waiting: bool = False
    followed: bool = False
    seen_at: float = 0
    asking_about_readers: bool = False

    leaving: bool = False
    # Why the turn must end here.
    halt: Failure | None = None
    # When readers are told that end without waiting for the store, and whether they were.
    tell_at: float | None = None
    told: bool = False
