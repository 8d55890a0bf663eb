"""Every operation of the API, once: the router and /openapi.json are both made from this table."""

import functools
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from proxy import fronts
from proxy.fronts.interface import Endpoint
from proxy.fronts.responses.request import Delivery
from proxy.web import bodies, conversations, delivery, responses
from proxy.web.filters import TurnsQuery
from proxy.web.replies import Handler

BASES = ("", "/v1", "/api/v1", "/serving-endpoints", "/ai-gateway/mlflow/v1", "/ai-gateway/openai/v1")


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Handler
    summary: str
    result: str
    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    status: int = 200
    streams: bool = False
    idempotent: bool = False
    under_each_base: bool = True


def _of_front(each: Endpoint) -> Operation:
    starts = each.body is not None
    handler = functools.partial(delivery.serve, each)
    flags = {"streams": starts, "idempotent": starts, "under_each_base": each.under_each_base}
    return Operation(each.method, each.path, handler, each.summary, each.result, each.body, None, 200, **flags)


def _build_on(action: Literal["continue", "resend"], summary: str) -> Operation:
    handler = functools.partial(responses.build_on, action)
    return Operation("POST", f"{_TURN}/{action}", handler, summary, "Response", Delivery, streams=True, idempotent=True)


def _list(
    path: str, handler: Handler, summary: str, result: str, query: type[BaseModel] = bodies.ListQuery
) -> Operation:
    return Operation("GET", path, handler, summary, result, query=query)


_TURN = "/responses/{id}"
_CONVERSATION = "/conversations/{id}"
_ITEM = _CONVERSATION + "/items/{item_id}"

FRONTS = [_of_front(each) for each in fronts.ENDPOINTS]

OPERATIONS = [
    *FRONTS,
    _build_on("continue", "Start a turn that goes on from this one"),
    _build_on("resend", "Ask this turn's question again, on top of its work"),
    _list("/responses", responses.list_all, "List turns, or upgrade to WebSocket mode", "ResponseList", TurnsQuery),
    Operation("GET", f"{_TURN}/segments", responses.segments, "List a turn's requests to the agent", "SegmentList"),
    _list(f"{_TURN}/input_items", responses.input_items, "List a turn's input, steers and answers", "ItemList"),
    Operation(
        "GET", _TURN, responses.retrieve, "Get or resume a turn", "Response", query=bodies.RetrieveQuery, streams=True
    ),
    Operation("DELETE", _TURN, responses.delete, "Delete an ended turn", "Deleted"),
    Operation("POST", f"{_TURN}/cancel", responses.cancel, "Stop a turn", "Response"),
    Operation(
        "POST",
        f"{_TURN}/steer",
        responses.steer,
        "Steer a turn",
        "Steer",
        bodies.SteerBody,
        status=202,
        idempotent=True,
    ),
    Operation("DELETE", _TURN + "/steer/{steer_id}", responses.withdraw, "Withdraw a pending steer", "Steer"),
    Operation("POST", f"{_TURN}/answers", responses.answer, "Answer a held request", "Response", bodies.AnswerBody),
    Operation(
        "POST",
        "/conversations",
        conversations.create,
        "Create a conversation",
        "Conversation",
        bodies.CreateConversation,
    ),
    _list(
        "/conversations", conversations.list_all, "List conversations", "ConversationList", bodies.ConversationsQuery
    ),
    Operation("GET", _CONVERSATION, conversations.retrieve, "Get a conversation", "Conversation"),
    Operation(
        "POST", _CONVERSATION, conversations.update, "Replace its metadata", "Conversation", bodies.UpdateConversation
    ),
    Operation("DELETE", _CONVERSATION, conversations.delete, "Delete a conversation and its turns", "Deleted"),
    _list(f"{_CONVERSATION}/items", conversations.items, "List the transcript", "ItemList"),
    Operation("POST", f"{_CONVERSATION}/items", conversations.add_items, "Add items", "ItemList", bodies.AddItems),
    Operation("GET", _ITEM, conversations.item, "Get an item", "Item"),
    Operation(
        "DELETE", _ITEM, conversations.delete_item, "Delete an item; a call goes with its result", "Conversation"
    ),
]


def served(operations: list[Operation]) -> list[tuple[str, Operation]]:
    """Each with every path that it is served at."""
    return [(base + each.path, each) for each in operations for base in (BASES if each.under_each_base else ("",))]
