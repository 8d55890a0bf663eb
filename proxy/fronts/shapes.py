"""The replies, as /openapi.json describes them. A reply may have more keys."""

from typing import Literal

from typing_extensions import TypedDict

from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.states import State, WaitingFor
from proxy.turn.views.response import Status
from proxy.turn.views.segment_list import Segment

ResponseStatus = Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]
Activity = Literal["idle", "working", "stalled", "waiting"]


class Item(TypedDict):
    id: str


class ResponseSummary(Item):
    """A Response without its `output`."""

    object: Literal["response"]
    created_at: int
    status: ResponseStatus
    usage: Json
    longtask: Status


class Response(ResponseSummary):
    """An Open Responses object, with `longtask` added."""

    output: list[Item]


class ChatCompletion(Item):
    object: Literal["chat.completion"]
    created: int
    choices: list[Json]
    usage: Json
    longtask: Status


class ConversationStatus(TypedDict):
    state: Activity
    waiting_for: WaitingFor | None
    stalled_since: float | None
    last_response_id: str | None
    last_response_state: State | None
    queued: list[str]
    updated_at: int


class Conversation(Item):
    object: Literal["conversation"]
    created_at: int
    metadata: Json
    longtask: ConversationStatus


class Deleted(Item):
    object: str
    deleted: bool


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[Item]


class SegmentList(TypedDict):
    object: Literal["list"]
    data: list[Segment]
    has_more: bool


class _Page(TypedDict):
    object: Literal["list"]
    first_id: str | None
    last_id: str | None
    has_more: bool


class ResponseList(_Page):
    data: list[Response | ResponseSummary]


class ItemList(_Page):
    data: list[Item]


class ConversationList(_Page):
    data: list[Conversation]
