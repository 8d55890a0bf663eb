"""The requests about a turn that exists."""

from typing import Literal

from aiohttp import web

from proxy.fronts.interface import Asked
from proxy.fronts.responses.encoder import ResponsesEncoder
from proxy.fronts.responses.request import Delivery, earlier_tries
from proxy.fronts.shapes import Deleted
from proxy.gateway import responses, start
from proxy.gateway.callers import Caller, digest
from proxy.gateway.handle import Handle
from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.turn.model.errors import RequestError
from proxy.turn.views.segment_list import segments_of
from proxy.web import bodies, delivery
from proxy.web.filters import ListQuery, Query, RetrieveQuery, TurnsQuery, caller_and_query
from proxy.web.replies import items_reply, json_reply, list_reply
from proxy.web.state import caller_of, gateway_of, instance_of


async def retrieve(request: web.Request) -> web.StreamResponse:
    caller, query = await caller_and_query(request, RetrieveQuery)
    turn_id = request.match_info["id"]
    if not query.stream:
        return json_reply(await responses.get(instance_of(request), caller, turn_id))
    with await gateway_of(request).attach(caller, turn_id, "events") as handle:
        return await delivery.TurnReply(request, handle, ResponsesEncoder(handle.turn)).stream(query.starting_after)


async def list_all(request: web.Request) -> web.Response:
    caller, query = await caller_and_query(request, TurnsQuery)
    page = await responses.page(instance_of(request), caller, query.page, query.filters, query.summary)
    if query.route and not page.data:
        await _require_route(request, caller, query.route)
    return list_reply(page)


async def _require_route(request: web.Request, caller: Caller, name: str) -> None:
    """A route that was removed still counts, for as long as it has turns."""
    if not instance_of(request).settings.route_named(name):
        page = await responses.page(instance_of(request), caller, PageQuery(limit=1), Filters(route=name), summary=True)
        if not page.data:
            raise RequestError("invalid_request", "route: no route has this name.", "route")


async def segments(request: web.Request) -> web.Response:
    caller, _ = await caller_and_query(request, Query)
    turn = await responses.record(instance_of(request), caller, request.match_info["id"])
    return json_reply({"object": "list", "data": segments_of(turn), "has_more": False})


async def input_items(request: web.Request) -> web.Response:
    caller, query = await caller_and_query(request, ListQuery)
    return items_reply(await responses.inputs(instance_of(request), caller, request.match_info["id"], query.page))


async def delete(request: web.Request) -> web.Response:
    turn_id = request.match_info["id"]
    await responses.delete(instance_of(request), await caller_of(request), turn_id)
    return json_reply(Deleted(id=turn_id, object="response", deleted=True))


async def _attached(request: web.Request) -> Handle:
    return await gateway_of(request).attach(await caller_of(request), request.match_info["id"])


async def cancel(request: web.Request) -> web.Response:
    return json_reply(await (await _attached(request)).stop())


async def steer(request: web.Request) -> web.Response:
    given = await bodies.body_of(request, bodies.SteerBody)
    key = request.headers.get("Idempotency-Key")
    accepted = await (await _attached(request)).steer(given.input, given.at, key, bool(earlier_tries(request.headers)))
    return json_reply(accepted.view(), 202)


async def withdraw(request: web.Request) -> web.Response:
    withdrawn = await (await _attached(request)).withdraw(request.match_info["steer_id"])
    return json_reply(withdrawn.view())


async def answer(request: web.Request) -> web.Response:
    given = await bodies.body_of(request, bodies.AnswerBody)
    handle = await _attached(request)
    await handle.answer(given.id, {"text": given.text} if given.approve is None else {"approve": given.approve})
    return json_reply(await handle.so_far())


async def build_on(action: Literal["continue", "resend"], request: web.Request) -> web.StreamResponse:
    caller = await caller_of(request)
    turn_id = request.match_info["id"]
    given = await bodies.body_of(request, Delivery)
    key, tries = given.repeats(request.headers)
    content = digest(f"{action} {turn_id} {given}")
    ask = await start.ask_on(instance_of(request), caller, turn_id, action, bool(given.background), key, content, tries)
    return await delivery.start(request, Asked(ask, bool(given.stream), ResponsesEncoder))
