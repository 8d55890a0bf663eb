"""The aiohttp applications: the proxy, and its metrics on a port of their own."""

from aiohttp import web

from proxy.turn.response import endpoint_in
from proxy.web import guards, openapi, operations, playground, relay, starts
from proxy.web.api import BASES, INVOCATIONS, UNDER_EACH_BASE
from proxy.web.replies import errors_as_json
from proxy.web.state import STATE, WebState

_START_PATHS = {"/invocations", *(f"{base}/responses" for base in BASES)}


async def _unrouted(request: web.Request) -> web.StreamResponse:
    path = relay.normalised(request)
    # A doubled or last slash must not turn a long task into a plain relay.
    if request.method == "POST" and (path in _START_PATHS or endpoint_in(path)):
        return await starts.create_at(request, path)
    return await relay.other_path(request, path)


def proxy_application(state: WebState) -> web.Application:
    app = web.Application(middlewares=[errors_as_json, guards.host_and_origin])
    app[STATE] = state
    app.on_response_prepare.append(guards.add_common_headers)
    for base, group in (("", INVOCATIONS), *((base, UNDER_EACH_BASE) for base in BASES)):
        for operation in sorted(group, key=lambda each: each.path):
            path = operation.path.replace("{id}", "{id:[A-Za-z0-9_-]+}").replace("{name}", r"{name:\w[\w.-]*}")
            app.router.add_route(operation.method, base + path, operation.handler)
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
