"""The requests that start a turn."""

import json
import re
from collections.abc import Mapping
from typing import Literal

from aiohttp import web

from proxy.config.settings import Overrides, Route
from proxy.gateway.callers import digest
from proxy.gateway.start import Start
from proxy.protocol.model.items import string_at, user_message
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Options, Request
from proxy.turn.views.response import endpoint_in
from proxy.web import bodies, relay
from proxy.web.delivery import TurnReply
from proxy.web.state import STATE, caller_of, service_of

_OWN_KEYS = ("input", "stream", "background", "store", "previous_response_id", "conversation", "longtask")
_TABLE_START = re.compile(rb'\s*\{\s*"(dataframe_records|dataframe_split|instances|inputs)"')


async def create(request: web.Request) -> web.StreamResponse:
    return await create_at(request, request.path)


async def create_at(request: web.Request, path: str) -> web.StreamResponse:
    data = await bodies.read_body(request)
    route, body = _route_and_body(request, path, data)
    if route is None or body is None:
        return await relay.forward(request, route, path, data, is_agent_call=True)
    start, stream = start_of(route, path, body, request.headers)
    caller = await caller_of(request)
    started = await service_of(request).starter.start(caller, start)
    # This frame lives as long as the stream.
    del data, body, start
    return await TurnReply(request, caller, started.turn).started(started, stream)


async def continue_turn(request: web.Request) -> web.StreamResponse:
    return await _build_on(request, "continue")


async def resend(request: web.Request) -> web.StreamResponse:
    return await _build_on(request, "resend")


async def _build_on(request: web.Request, action: Literal["continue", "resend"]) -> web.StreamResponse:
    caller = await caller_of(request)
    turn_id = request.match_info["id"]
    given = await bodies.body_of(request, bodies.Delivery)
    key = request.headers.get("Idempotency-Key") or None
    content = digest(f"{action} {turn_id} {given}")
    starter = service_of(request).starter
    tries = _earlier_tries(given, request.headers)
    started = await starter.build_on(caller, turn_id, action, bool(given.background), key, content, tries)
    return await TurnReply(request, caller, started.turn).started(started, bool(given.stream))


def _earlier_tries(given: bodies.Delivery, headers: Mapping[str, str]) -> int | None:
    """The OpenAI SDKs send a request again when they time out or are cut off, and count their tries."""
    count = headers.get("X-Stainless-Retry-Count", "")
    return int(count) if re.fullmatch("[0-9]{1,4}", count) and not given.background else None


def _route_and_body(request: web.Request, path: str, data: bytes) -> tuple[Route | None, Json | None]:
    """No body means that the request is relayed."""
    settings = request.app[STATE].settings
    endpoint = endpoint_in(path)
    route = settings.route_for(endpoint or "")
    is_relayed = route is None or route.mode == "relay"
    if (endpoint and is_relayed) or (path.endswith("/invocations") and request.content_type == "text/csv"):
        return route, None
    try:
        body = bodies.parse_json(data)
    except RequestError as error:
        is_large_table = error.code == "request_too_large" and path.endswith("/invocations") and _is_table(data)
        if route and (is_relayed or is_large_table):
            return route, None
        raise
    route = route if endpoint else settings.route_for(string_at(body, "model"))
    is_other_api = path.endswith("/invocations") and not bodies.is_item_list(body.get("input"))
    return route, None if route is None or route.mode == "relay" or is_other_api else body


def _is_table(data: bytes) -> bool:
    """Told without parsing. A table may have a column named `input`."""
    return _TABLE_START.match(data) is not None or b'"input"' not in data


def start_of(route: Route, path: str, body: Json, headers: Mapping[str, str]) -> tuple[Start, bool]:
    given = bodies.checked(bodies.CreateResponse, body)
    key = headers.get("Idempotency-Key") or None
    tries = _earlier_tries(given, headers)
    options = route.model_dump(include=set(Overrides.model_fields))
    options |= given.longtask.model_dump(exclude_unset=True) if given.longtask else {}
    for limit in ("max_segments", "max_duration"):
        if (options.get(limit) or 0) > (most := getattr(route, limit)):
            message = f"longtask.{limit}: a request may lower it, but the route allows no more than {most:g}."
            raise RequestError("invalid_request", message, f"longtask.{limit}")
    if options["events"] == "auto":
        options["events"] = "bare" if path.endswith("/invocations") else "full"
    request = Request(
        route=route.name,
        path=path,
        body={name: value for name, value in body.items() if name not in _OWN_KEYS},
        options=Options(**options),
        background=bool(given.background),
        store=given.store is not False,
        digest=digest(json.dumps([endpoint_in(path), body], sort_keys=True)) if key or tries is not None else "",
    )
    items = [user_message(given.input)] if isinstance(given.input, str) else given.input or []
    conversation = given.conversation
    conversation_id = conversation.id if isinstance(conversation, bodies.ConversationReference) else conversation
    return Start(route, request, items, conversation_id, given.previous_response_id, key, tries), bool(given.stream)
