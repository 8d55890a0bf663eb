"""Conversations, as the OpenAI SDK calls them, and their list."""

from aiohttp import web

from proxy.fronts import shapes
from proxy.fronts.responses.request import earlier_tries
from proxy.gateway import conversations
from proxy.store.conversations import Conversation
from proxy.store.paging import Page
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.web import bodies
from proxy.web.filters import ConversationsQuery, ListQuery, caller_and_query
from proxy.web.replies import item_json, items_reply, json_reply, list_reply
from proxy.web.state import caller_of, instance_of


def _activity(turn: Turn | None, has_queue: bool) -> shapes.Activity:
    if turn is None or turn.ended:
        return "working" if has_queue else "idle"
    return "waiting" if turn.state == "waiting" else "stalled" if turn.stalled_since else "working"


def _json(conversation: Conversation) -> shapes.Conversation:
    turn = conversation.last_turn
    return {
        "id": conversation.id,
        "object": "conversation",
        "created_at": int(conversation.created_at),
        "metadata": conversation.metadata,
        "longtask": {
            "state": _activity(turn, bool(conversation.queued)),
            "waiting_for": turn.waiting_for if turn else None,
            "stalled_since": turn.stalled_since if turn else None,
            "last_response_id": turn.id if turn else None,
            "last_response_state": turn.state if turn else None,
            "queued": list(conversation.queued),
            "updated_at": int(max(conversation.updated_at, turn.since if turn else 0)),
        },
    }


def _item_id(request: web.Request) -> str:
    item_id = request.match_info["item_id"]
    if not item_id.isprintable():
        raise RequestError("item_not_found", "No item has a control character in its id.")
    return item_id


async def create(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    given = await bodies.body_of(request, bodies.CreateConversation)
    created = await conversations.create(instance_of(request), caller, given.metadata or {}, given.items or [])
    return json_reply(_json(created))


async def list_all(request: web.Request) -> web.Response:
    caller, query = await caller_and_query(request, ConversationsQuery)
    page = await conversations.page(instance_of(request), caller, query.page, query.mine, query.search)
    return list_reply(Page([dict(_json(each)) for each in page.data], page.has_more))


async def retrieve(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    return json_reply(_json(await conversations.get(instance_of(request), caller, request.match_info["id"])))


async def update(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    given = await bodies.body_of(request, bodies.UpdateConversation)
    updated = await conversations.update(instance_of(request), caller, request.match_info["id"], given.metadata or {})
    return json_reply(_json(updated))


async def delete(request: web.Request) -> web.Response:
    conversation_id = request.match_info["id"]
    await conversations.delete(instance_of(request), await caller_of(request), conversation_id)
    return json_reply(shapes.Deleted(id=conversation_id, object="conversation.deleted", deleted=True))


async def items(request: web.Request) -> web.Response:
    caller, query = await caller_and_query(request, ListQuery)
    return items_reply(await conversations.items(instance_of(request), caller, request.match_info["id"], query.page))


async def add_items(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    given = await bodies.body_of(request, bodies.AddItems)
    is_retry = bool(earlier_tries(request.headers))
    added = await conversations.add_items(instance_of(request), caller, request.match_info["id"], given.items, is_retry)
    return items_reply(Page(added, has_more=False))


async def item(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    conversation_id = request.match_info["id"]
    found = await conversations.item(instance_of(request), caller, conversation_id, _item_id(request))
    return json_reply(item_json(found))


async def delete_item(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    conversation_id = request.match_info["id"]
    changed = await conversations.delete_item(instance_of(request), caller, conversation_id, _item_id(request))
    return json_reply(_json(changed))
