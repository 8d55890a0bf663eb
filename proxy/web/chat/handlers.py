"""The two calls that a Chat front end makes, and which of them are relayed instead."""

import fnmatch
from dataclasses import replace

from aiohttp import web

from proxy.config.settings import Route, Settings
from proxy.protocol.model.items import string_at
from proxy.turn.model.errors import RequestError
from proxy.web import bodies, relay, starts
from proxy.web.chat.reply import ChatReply
from proxy.web.chat.request import CreateChatCompletion, responses_body
from proxy.web.replies import json_reply
from proxy.web.state import STATE, caller_of, service_of

COMPLETIONS = "/chat/completions"
MODELS = "/models"
_OWN_BASES = ("", "/v1", "/api/v1")
_ON_A_WORKSPACE = "/serving-endpoints" + COMPLETIONS


async def create(request: web.Request) -> web.StreamResponse:
    settings = request.app[STATE].settings
    path = relay.normalised(request)
    base = path.removesuffix(COMPLETIONS)
    if not any(_serves(settings, route, base) for route in settings.routes):
        return await relay.other_path(request, path)
    data = await bodies.read_body(request)
    try:
        body = bodies.parse_json(data)
    except RequestError:
        if not _is_relayed(settings, path):
            raise
        return await relay.forward(request, None, path, data)
    route = settings.route_for(string_at(body, "model"))
    if route is None or not _serves(settings, route, base):
        return await relay.forward(request, route, _relayed_path(settings, route, path), data)
    chat = bodies.checked(CreateChatCompletion, body)
    start, stream = starts.start_of(route, f"{base}/responses", responses_body(chat, route.approvals), request.headers)
    with_usage = bool(chat.stream_options and chat.stream_options.include_usage)
    caller = await caller_of(request)
    started = await service_of(request).starter.start(caller, replace(start, recognise=True))
    # This frame lives as long as the stream.
    del data, body, chat, start
    return await ChatReply(request, caller, started.turn, with_usage).started(started, stream)


async def models(request: web.Request) -> web.StreamResponse:
    settings = request.app[STATE].settings
    path = relay.normalised(request)
    routes = [route for route in settings.routes if _serves(settings, route, path.removesuffix(MODELS))]
    if not routes:
        return await relay.other_path(request, path)
    await caller_of(request)
    names = filter(None, (_model_name(settings, route) for route in routes))
    listed = [{"id": name, "object": "model", "created": 0, "owned_by": "longtask-proxy"} for name in names]
    return json_reply({"object": "list", "data": listed})


def _serves(settings: Settings, route: Route, base: str) -> bool:
    """A Chat call that would otherwise be relayed becomes a turn only if its route says so."""
    is_own = base in _OWN_BASES and not _is_relayed(settings, base + COMPLETIONS)
    return route.mode == "turns" and (route.chat or is_own)


def _is_relayed(settings: Settings, path: str) -> bool:
    return any(fnmatch.fnmatchcase(path, pattern) for pattern in settings.server.relay_paths)


def _relayed_path(settings: Settings, route: Route | None, path: str) -> str:
    """A front end has one address for the agent and for the plain model that writes its titles."""
    if _is_relayed(settings, path):
        return path
    if (route or settings.routes[0]).is_workspace and _is_relayed(settings, _ON_A_WORKSPACE):
        return _ON_A_WORKSPACE
    raise RequestError("model_not_found", "No route serves Chat for this model. GET /models lists those.", "model")


def _model_name(settings: Settings, route: Route) -> str | None:
    """A name that leads to this route. A pattern is no name."""
    names = (name for name in (route.match, route.endpoint, route.name) if name and not set(name) & set("*?["))
    return next((name for name in names if settings.route_for(name) is route), None)
