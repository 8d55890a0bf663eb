"""The record of a turn. The field names are the stored format: a new field needs a default."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.failures import Failure
from proxy.turn.model.states import UNFINISHED, State, WaitingFor

SteerAt = Literal["checkpoint", "step"]
Approvals = Literal["auto", "client", "hold", "text"]
WhenBusy = Literal["reject", "queue"]
SteerState = Literal["pending", "reading", "read", "withdrawn", "returned"]
PendingKind = Literal["approval", "question"]
Reason = Literal["start", "checkpoint", "end", "step", "answers", "recovery", "time_limit", "held_back"]
# The owner for callers with no credential, who cannot be told apart. Only an id shows that a turn is theirs.
NOBODY = "local"


@dataclass(frozen=True, slots=True)
class Options:
    """The route's settings that a request may override. A default here is what older turns were made with."""

    steer_at: SteerAt = "checkpoint"
    when_busy: WhenBusy = "reject"
    approvals: Approvals = "client"
    question_tools: list[str] = field(default_factory=list)
    next_actions: bool = False
    failure_text: bool = True
    events: Literal["full", "bare"] = "full"
    tool_items: Literal["calls", "hosted"] = "calls"
    answer_only: bool = False
    tools_in_output: bool = True
    tools_in_stream: bool = True
    notices: bool = True
    # Set only by a request that lowered the route's.
    max_segments: int | None = None
    max_duration: float | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """What every segment is sent with. It holds no secret, and never changes once the turn has begun."""

    route: str
    path: str
    body: Json
    options: Options = field(default_factory=Options)
    headers: dict[str, str] = field(default_factory=dict)
    background: bool = False
    store: bool = True
    needs_caller: bool = False
    digest: str = ""
    # The kind of agent that the turn began on.
    agent: str = "supervisor"
    # A digest of that agent's kind, address, workspace and endpoint. The turn and its session go to no other.
    agent_identity: str = ""
    # False where the agent cannot be stopped, so a steer must wait for the end of its segment.
    can_cut: bool = True
    # Its agent may send no deltas at all, so the proxy makes them.
    fills_deltas: bool = False
    # Its client sends items back as `item_reference`, so each id must name one item among all of the owner's.
    sends_references: bool = False
    # The client's tools that were declared in the input, and not in `tools`.
    input_tools: list[Json] = field(default_factory=list)
    # The requests for approval that its input answers. Their tools' results come with no call.
    answered_requests: list[Json] = field(default_factory=list)
    # Of the history that led up to this turn, as its client would send it back.
    history_digest: str = ""
    # A digest of the headers that name its end user.
    user_headers: str = ""


class SteerView(TypedDict):
    id: str
    text: str
    state: SteerState
    at: SteerAt


class PendingView(TypedDict):
    id: str
    kind: PendingKind
    item: Json
    answer: Json | None


@dataclass(frozen=True, slots=True)
class Steer:
    id: str
    text: str
    at: SteerAt
    state: SteerState = "pending"
    announced: bool = False
    # Idempotency key to a digest of what it was sent with.
    keys: dict[str, str] = field(default_factory=dict)
    offered_at: float = 0.0

    def view(self) -> SteerView:
        return {"id": self.id, "text": self.text, "state": self.state, "at": self.at}


@dataclass(frozen=True, slots=True)
class PendingRequest:
    """An approval or a question. `id` is what clients know it by, `agent_id` what the agent does."""

    id: str
    kind: PendingKind
    item: Json
    agent_id: str
    answer: Json | None = None

    def view(self) -> PendingView:
        return {"id": self.id, "kind": self.kind, "item": self.item, "answer": self.answer}


@dataclass(frozen=True, slots=True)
class PlannedSegment:
    """The segment that is due or under way."""

    reason: Reason
    checkpoint: Json | None = None
    checkpoint_output: Any = None
    attempts: int = 0
    # From the mark on, the agent may be running tools, so nobody sends this segment again.
    marked: bool = False
    accepted: bool = False
    # A step was cut before the agent had done anything, so its history alone would be a repeat.
    needs_message: bool = False


@dataclass(frozen=True, slots=True)
class Queued:
    """What a turn keeps from its place in a queue until it begins, and for good if it never does."""

    # The proxy's instruction to go on, in place of any input.
    go_on: str | None = None
    # The conversation's last turn, if that had ended by then.
    sent_after: str | None = None
    # Why it will not run.
    dropped: str | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    id: str
    owner: str
    request: Request
    created_at: float
    since: float
    conversation_id: str | None = None
    parent_id: str | None = None
    idempotency_key: str | None = None
    joined: bool = False
    # The turn whose request in text this one answers, and how. No other turn can answer it.
    answers: str | None = None
    # What it says of each request for approval, by id. A reply that is no decision leaves this empty.
    decisions: dict[str, bool] = field(default_factory=dict)
    owner_name: str = ""
    # Large items were added to its conversation since the last turn.
    has_large_additions: bool = False

    queued: Queued | None = None
    was_queued: bool = False

    state: State = "running"
    waiting_for: WaitingFor | None = None
    ran_for: float = 0.0
    stalled_since: float | None = None
    stop: str | None = None
    stopped_by: str | None = None
    agent_stopped: bool | None = None

    holder: str | None = None
    epoch: int = 1
    nudged: bool = False
    # Names the holder's last write, so that it recognises one whose acknowledgement was lost.
    move: str = ""
    next_sequence: int = 0
    entry_count: int = 0
    refused_credential: str | None = None

    planned: PlannedSegment | None = None
    segments: int = 0
    checkpoints: int = 0
    steps: int = 0
    empty_segments: int = 0
    recoveries: int = 0
    steering: tuple[Steer, ...] = ()
    pending: tuple[PendingRequest, ...] = ()
    answered: tuple[PendingRequest, ...] = ()
    segment_log: list[Json] = field(default_factory=list)
    # The id of the last item that the agent made before it was set to work again.
    went_on_after: str = ""

    # For an agent that keeps the history: its name for it, and how many of the newest items it has not been sent.
    agent_session: str | None = None
    unsent_items: int = 0
    # Such an agent may read no message while it resumes from an approval. Those wait here for a later segment.
    opens_by_resuming: bool = False
    held_back: list[Json] = field(default_factory=list)

    usage: Json = field(default_factory=dict)
    agent_response: Json = field(default_factory=dict)
    side_outputs: Json = field(default_factory=dict)
    edits: Json = field(default_factory=dict)
    next_actions: list[str] = field(default_factory=list)
    never_returned: list[str] = field(default_factory=list)
    failure: Failure | None = None
    incomplete_reason: str | None = None

    @property
    def ended(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def marked(self) -> bool:
        return self.planned is not None and self.planned.marked

    @property
    def shown_owner(self) -> str:
        """The name that people know the owner by. A caller with no name is known by a part of its id."""
        kind = self.owner.partition(" ")[0]
        name = self.owner.rpartition(" ")[2]
        return self.owner_name or (f"{kind}-{name[:8]}" if kind in ("token", "visitor") else unquote(name))

    @property
    def transcript_id(self) -> str | None:
        """The conversation that keeps this turn's items. With `store: false` a turn only reads its conversation."""
        return self.conversation_id if self.request.store and not self.queued else None

    def running_time(self, now: float) -> float:
        return self.ran_for + (max(0.0, now - self.since) if self.state == "running" else 0.0)

    def entering(self, state: State, now: float, waiting_for: WaitingFor | None = None) -> "Turn":
        if self.ended:
            raise ValueError(f"a turn that is {self.state} cannot become {state}")
        if (state, waiting_for) == (self.state, self.waiting_for):
            return self
        return replace(
            self, state=state, waiting_for=waiting_for, since=now, ran_for=self.running_time(now), stalled_since=None
        )


_TURN = TypeAdapter(Turn)
_RECORD_FIELDS = [name for name in Turn.__annotations__ if name != "request"]


def turn_to_json(turn: Turn) -> Json:
    """Everything but the request, which is stored once. Give it to `jsonio`: pydantic's JSON is not exact."""
    return {name: getattr(turn, name) for name in _RECORD_FIELDS}


def turn_from_json(record: Json, request: Json) -> Turn:
    """Raises ValueError for what is no record."""
    return _TURN.validate_python(record | {"request": request})


def same_record(one: Turn, other: Turn) -> bool:
    """Also compared as stored, because an agent's NaN does not equal itself."""
    return one is other or turn_to_json(one) == turn_to_json(other) or _as_stored(one) == _as_stored(other)


def _as_stored(turn: Turn) -> bytes:
    """Reading makes a whole number a float where the field is one."""
    return jsonio.dumps(turn_to_json(_TURN.validate_python(turn_to_json(turn) | {"request": turn.request})))
