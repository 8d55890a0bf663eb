"""The calls that a Chat front end makes, and which of them are relayed instead."""

import fnmatch
import functools

from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.fronts import shapes
from proxy.fronts.chat.encoder import ChatEncoder
from proxy.fronts.chat.request import CreateChatCompletion, responses_body
from proxy.fronts.interface import Asked, Call, Endpoint, Parsed, Relayed, Reply
from proxy.fronts.models import models_of
from proxy.fronts.parsing import checked, parse_json
from proxy.fronts.responses.request import ask_of
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

COMPLETIONS = "/chat/completions"
MODELS = "/models"
_OWN_BASES = ("", "/v1", "/api/v1")
_ON_A_WORKSPACE = "/serving-endpoints" + COMPLETIONS


def _create(call: Call) -> Parsed:
    settings = call.settings
    base = call.path.removesuffix(COMPLETIONS)
    if not any(_serves(settings, route, base) for route in settings.routes):
        return None
    try:
        body = parse_json(call.body)
    except RequestError:
        if not _is_relayed(settings, call.path):
            raise
        return Relayed(None, call.path)
    route = settings.route_for(string_at(body, "model"))
    if route is None or not _serves(settings, route, base):
        return Relayed(route, _relayed_path(settings, route, call.path))
    chat = checked(CreateChatCompletion, body)
    ask = ask_of(route, f"{base}/responses", responses_body(chat, route.approvals), call.headers)
    with_usage = bool(chat.stream_options and chat.stream_options.include_usage)
    return Asked(ask, bool(chat.stream), functools.partial(ChatEncoder, with_usage=with_usage))


def _models(call: Call) -> Parsed:
    routes = [route for route in call.settings.routes if _serves(call.settings, route, call.path.removesuffix(MODELS))]
    names = [name for name, route in models_of(call.settings).items() if route in routes]
    # Codex reads its own catalog under `models`, and reports an error without one. If it is empty, it keeps its own.
    return Reply({"object": "list", "data": list(map(_described, names)), "models": []}) if routes else None


def _model(call: Call) -> Parsed:
    """Any name that a turn could be started with. Under a relayed prefix, a pattern may also match the host's own."""
    settings = call.settings
    base, _, name = call.path.partition(f"{MODELS}/")
    route = settings.route_for(name)
    if name in models_of(settings) or (route and _serves(settings, route, base)):
        return Reply(_described(name))
    if _is_relayed(settings, call.path):
        return None
    raise RequestError("model_not_found", "No route serves this model. GET /models lists those.", "model")


def _described(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "longtask-proxy"}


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


_SUMMARY = "Start a turn from Chat messages. Under a relayed prefix, only for a route with `chat = true`"
ENDPOINTS = [
    Endpoint("POST", COMPLETIONS, _create, _SUMMARY, shapes.ChatCompletion, CreateChatCompletion),
    Endpoint("GET", MODELS, _models, "List the models that Chat is served for", shapes.ModelList),
    Endpoint("GET", MODELS + "/{model}", _model, "Get a model", shapes.Item),
]
