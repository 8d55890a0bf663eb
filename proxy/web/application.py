"""The aiohttp applications: the proxy, and its metrics on a port of their own."""

import re

from aiohttp import web

from proxy.protocol.model.successors import turn_id_of
from proxy.turn.model.errors import RequestError
from proxy.upstream.addresses import SIDE_CALLS
from proxy.web import guards, openapi, operations, playground, relay
from proxy.web.api import BASES, FRONTS, OPERATIONS, served
from proxy.web.replies import Handler, errors_as_json
from proxy.web.state import STATE, WebState
from proxy.web.websocket import upgrade

_SOCKET_PATHS = {f"{base}/responses" for base in BASES}
_SIDE_PATHS = {f"{base}/responses/{call}" for base in BASES for call in SIDE_CALLS}
_FRONTS = [
    (each.method, re.compile(path.format(name="[^/]+", model=".+")), each.handler) for path, each in served(FRONTS)
]
_SOCKETS = web.AppKey("sockets", upgrade.Sockets)


@web.middleware
async def _upgrades(request: web.Request, handler: Handler) -> web.StreamResponse:
    """No other handler sees an upgrade: it would answer 200, which tells a socket's client nothing."""
    if not upgrade.is_asked_for(request):
        return await handler(request)
    if request.method != "GET" or relay.normalised(request) not in _SOCKET_PATHS:
        raise RequestError("not_found", "No WebSocket is served here. Open one at /v1/responses.")
    return await request.app[_SOCKETS].serve(request)


@web.middleware
async def _successors_as_turns(request: web.Request, handler: Handler) -> web.StreamResponse:
    if "id" in request.match_info:
        request.match_info["id"] = turn_id_of(request.match_info["id"])
    return await handler(request)


@web.middleware
async def _on_to_the_next_instance(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A client may still have a connection to an instance that was replaced. Its next one leads to the new."""
    response = await handler(request)
    # A 503 started no work, whichever front gave it.
    if response.status != 503 or response.prepared or not request.app[STATE].is_replaced:
        return response
    # The query alone names the same path, also behind a load balancer that strips a prefix.
    return web.Response(status=307, headers={"Location": f"?{request.rel_url.raw_query_string}"})


async def _close_if_replaced(request: web.Request, response: web.StreamResponse) -> None:
    if request.app[STATE].is_replaced and response.status != 101:
        response.force_close()
        response.headers["Connection"] = "close"


async def _unrouted(request: web.Request) -> web.StreamResponse:
    path = relay.normalised(request)
    # A doubled or last slash must not turn a long task into a plain relay.
    for method, pattern, handler in _FRONTS:
        if request.method == method and pattern.fullmatch(path):
            return await handler(request)
    if request.method == "POST" and path in _SIDE_PATHS:
        return await relay.side_call(request, path)
    return await relay.other_path(request, path)


def proxy_application(state: WebState) -> web.Application:
    app = web.Application(
        middlewares=[_on_to_the_next_instance, errors_as_json, guards.host_and_origin, _upgrades, _successors_as_turns]
    )
    app[STATE] = state
    app[_SOCKETS] = upgrade.Sockets(state.instance)
    app.on_response_prepare.extend([guards.add_common_headers, _close_if_replaced])
    for path, operation in sorted(served(OPERATIONS), key=lambda pair: pair[0]):
        pattern = path.replace("{id}", "{id:[A-Za-z0-9_-]+}").replace("{name}", r"{name:\w[\w.-]*}")
        app.router.add_route(operation.method, pattern, operation.handler)
    app.router.add_get("/healthz", operations.healthz)
    app.router.add_get("/readyz", operations.readyz)
    app.router.add_get("/openapi.json", openapi.serve)
    if state.settings.server.metrics_port is None:
        app.router.add_get("/metrics", operations.metrics)
    if state.settings.server.playground:
        playground.add_routes(app)
    app.router.add_route("*", r"/{path:[\s\S]*}", _unrouted)
    return app


def metrics_application(state: WebState) -> web.Application:
    # Off loopback, scrapers call by address.
    app = web.Application(middlewares=[errors_as_json, guards.host_and_origin] if state.settings.on_loopback else [])
    app[STATE] = state
    app.router.add_get("/metrics", operations.metrics)
    return app
