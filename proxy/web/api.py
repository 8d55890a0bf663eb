"""Every operation of the API, once: the router and /openapi.json are both made from this table."""

import functools
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from proxy import fronts
from proxy.fronts import shapes
from proxy.fronts.interface import Endpoint
from proxy.fronts.responses.request import Delivery
from proxy.turn.model.record import SteerView
from proxy.web import bodies, conversations, delivery, responses, usage
from proxy.web.filters import ConversationsQuery, ListQuery, RetrieveQuery, TurnsQuery
from proxy.web.replies import Handler

BASES = ("", "/v1", "/api/v1", "/serving-endpoints", "/ai-gateway/mlflow/v1", "/ai-gateway/openai/v1")


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Handler
    summary: str
    result: type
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
    return Operation(each.method, each.path, handler, each.summary, each.result, each.body, None, each.status, **flags)


def _build_on(action: Literal["continue", "resend"], summary: str) -> Operation:
    handler = functools.partial(responses.build_on, action)
    return _post(f"{_TURN}/{action}", handler, summary, shapes.Response, Delivery, streams=True, idempotent=True)


_get = functools.partial(Operation, "GET")
_post = functools.partial(Operation, "POST")
_delete = functools.partial(Operation, "DELETE")
_list = functools.partial(_get, query=ListQuery)

_TURN = "/responses/{id}"
_CONVERSATION = "/conversations/{id}"
_ITEM = _CONVERSATION + "/items/{item_id}"

FRONTS = [_of_front(each) for each in fronts.ENDPOINTS]

OPERATIONS = [
    *FRONTS,
    _build_on("continue", "Start a turn that goes on from this one"),
    _build_on("resend", "Ask this turn's question again, on top of its work"),
    _get("/responses", responses.list_all, "List turns, or open a WebSocket", shapes.ResponseList, query=TurnsQuery),
    _get(f"{_TURN}/segments", responses.segments, "List a turn's requests to the agent", shapes.SegmentList),
    _list(f"{_TURN}/input_items", responses.input_items, "List a turn's input, steers and answers", shapes.ItemList),
    _get(_TURN, responses.retrieve, "Get or resume a turn", shapes.Response, query=RetrieveQuery, streams=True),
    _delete(_TURN, responses.delete, "Delete an ended turn", shapes.Deleted),
    _post(f"{_TURN}/cancel", responses.cancel, "Stop a turn", shapes.Response),
    _post(f"{_TURN}/steer", responses.steer, "Steer a turn", SteerView, bodies.SteerBody, status=202, idempotent=True),
    _delete(_TURN + "/steer/{steer_id}", responses.withdraw, "Withdraw a pending steer", SteerView),
    _post(f"{_TURN}/answers", responses.answer, "Answer a held request", shapes.Response, bodies.AnswerBody),
    _post(
        "/conversations", conversations.create, "Create a conversation", shapes.Conversation, bodies.CreateConversation
    ),
    _get(
        "/conversations",
        conversations.list_all,
        "List conversations",
        shapes.ConversationList,
        query=ConversationsQuery,
    ),
    _get("/usage", usage.serve, "Total what ended turns cost", usage.UsageList, query=usage.UsageQuery),
    _get(_CONVERSATION, conversations.retrieve, "Get a conversation", shapes.Conversation),
    _post(_CONVERSATION, conversations.update, "Replace its metadata", shapes.Conversation, bodies.UpdateConversation),
    _delete(_CONVERSATION, conversations.delete, "Delete a conversation and its turns", shapes.Deleted),
    _list(f"{_CONVERSATION}/items", conversations.items, "List the transcript", shapes.ItemList),
    _post(f"{_CONVERSATION}/items", conversations.add_items, "Add items", shapes.ItemList, bodies.AddItems),
    _get(_ITEM, conversations.item, "Get an item", shapes.Item),
    _delete(_ITEM, conversations.delete_item, "Delete an item; a call goes with its result", shapes.Conversation),
]


def served(operations: list[Operation]) -> list[tuple[str, Operation]]:
    """Each with every path that it is served at."""
    return [(base + each.path, each) for each in operations for base in (BASES if each.under_each_base else ("",))]
