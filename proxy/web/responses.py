"""The requests about a turn that exists."""

from aiohttp import web

from proxy.gateway.callers import Caller
from proxy.gateway.service import Service
from proxy.runtime.log.readers import stream_expired
from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.turn.model.errors import RequestError
from proxy.turn.views.segment_list import segments_of
from proxy.web import bodies
from proxy.web.delivery import TurnReply
from proxy.web.filters import TurnsQuery
from proxy.web.replies import items_reply, json_reply, list_reply
from proxy.web.state import caller_of, service_of


def page_query(request: web.Request) -> PageQuery:
    return PageQuery(**bodies.query_of(request, bodies.ListQuery).model_dump())


async def retrieve(request: web.Request) -> web.StreamResponse:
    service = service_of(request)
    caller = await caller_of(request)
    turn_id = request.match_info["id"]
    query = bodies.query_of(request, bodies.RetrieveQuery)
    if not query.stream:
        return json_reply(await service.responses.get(caller, turn_id))
    stored = await service.access.turn(caller, turn_id, write=False)
    if stored.events_expired:
        raise stream_expired()
    return await TurnReply(request, caller, stored.turn).resumed(query.starting_after)


async def list_all(request: web.Request) -> web.Response:
    service = service_of(request)
    caller = await caller_of(request)
    query = bodies.query_of(request, TurnsQuery)
    for name in Filters.__annotations__:
        if len(set(request.query.getall(name, ()))) > 1:
            raise RequestError("invalid_request", f"{name}: give one value.", name)
    page = await service.responses.page(caller, query.page, query.filters, query.summary)
    if query.route and not page.data:
        await _require_route(service, caller, query.route)
    return list_reply(page)


async def _require_route(service: Service, caller: Caller, name: str) -> None:
    """A route that was removed still counts, for as long as it has turns."""
    if not service.context.settings.route_named(name):
        page = await service.responses.page(caller, PageQuery(limit=1), Filters(route=name), summary=True)
        if not page.data:
            raise RequestError("invalid_request", "route: no route has this name.", "route")


async def segments(request: web.Request) -> web.Response:
    stored = await service_of(request).access.turn(await caller_of(request), request.match_info["id"], write=False)
    return json_reply({"object": "list", "data": segments_of(stored.turn), "has_more": False})


async def input_items(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    turn_id = request.match_info["id"]
    return items_reply(await service_of(request).responses.inputs(caller, turn_id, page_query(request)))


async def delete(request: web.Request) -> web.Response:
    turn_id = request.match_info["id"]
    await service_of(request).responses.delete(await caller_of(request), turn_id)
    return json_reply({"id": turn_id, "object": "response", "deleted": True})


async def cancel(request: web.Request) -> web.Response:
    return json_reply(await service_of(request).control.stop(await caller_of(request), request.match_info["id"]))


async def steer(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    turn_id = request.match_info["id"]
    given = await bodies.body_of(request, bodies.SteerBody)
    key = request.headers.get("Idempotency-Key")
    accepted = await service_of(request).control.steer(caller, turn_id, given.input, given.at, key)
    return json_reply(accepted.view(), 202)


async def withdraw(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    ids = request.match_info
    return json_reply((await service_of(request).control.withdraw(caller, ids["id"], ids["steer_id"])).view())


async def answer(request: web.Request) -> web.Response:
    service = service_of(request)
    caller = await caller_of(request)
    given = await bodies.body_of(request, bodies.AnswerBody)
    content = {"text": given.text} if given.approve is None else {"approve": given.approve}
    turn = await service.control.answer(caller, request.match_info["id"], given.id, content)
    return json_reply(await service.responses.acknowledged(turn))
