"""Conversations, as the OpenAI SDK calls them, and their list."""

from aiohttp import web

from proxy.protocol.wire.jsonio import Json
from proxy.store.conversations import Conversation
from proxy.store.paging import Page
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.web import bodies
from proxy.web.replies import item_json, items_reply, json_reply, list_reply
from proxy.web.responses import page_query
from proxy.web.state import caller_of, gateway_of


def _activity(turn: Turn | None) -> str:
    if turn is None or turn.ended:
        return "idle"
    return "waiting" if turn.state == "waiting" else "stalled" if turn.stalled_since else "working"


def _json(conversation: Conversation) -> Json:
    turn = conversation.last_turn
    return {
        "id": conversation.id,
        "object": "conversation",
        "created_at": int(conversation.created_at),
        "metadata": conversation.metadata,
        "longtask": {
            "state": _activity(turn),
            "waiting_for": turn and turn.waiting_for,
            "stalled_since": turn and turn.stalled_since,
            "last_response_id": turn and turn.id,
            "last_response_state": turn and turn.state,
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
    created = await gateway_of(request).conversations.create(caller, given.metadata or {}, given.items or [])
    return json_reply(_json(created))


async def list_all(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    mine = bodies.query_of(request, bodies.ConversationsQuery).mine
    page = await gateway_of(request).conversations.page(caller, page_query(request), mine)
    return list_reply(Page([_json(each) for each in page.data], page.has_more))


async def retrieve(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    return json_reply(_json(await gateway_of(request).conversations.get(caller, request.match_info["id"])))


async def update(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    given = await bodies.body_of(request, bodies.UpdateConversation)
    updated = await gateway_of(request).conversations.update(caller, request.match_info["id"], given.metadata or {})
    return json_reply(_json(updated))


async def delete(request: web.Request) -> web.Response:
    conversation_id = request.match_info["id"]
    await gateway_of(request).conversations.delete(await caller_of(request), conversation_id)
    return json_reply({"id": conversation_id, "object": "conversation.deleted", "deleted": True})


async def items(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    conversation_id = request.match_info["id"]
    return items_reply(await gateway_of(request).conversations.items(caller, conversation_id, page_query(request)))


async def add_items(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    given = await bodies.body_of(request, bodies.AddItems)
    added = await gateway_of(request).conversations.add_items(caller, request.match_info["id"], given.items)
    return items_reply(Page(added, has_more=False))


async def item(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    conversation_id = request.match_info["id"]
    found = await gateway_of(request).conversations.item(caller, conversation_id, _item_id(request))
    return json_reply(item_json(found))


async def delete_item(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    conversation_id = request.match_info["id"]
    changed = await gateway_of(request).conversations.delete_item(caller, conversation_id, _item_id(request))
    return json_reply(_json(changed))
