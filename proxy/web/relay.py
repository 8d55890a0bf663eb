"""Passes a request through untouched. A route's own credential never goes with it."""

import asyncio
import contextlib
import fnmatch
import posixpath
import re
from urllib.parse import unquote

from aiohttp import web

from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.fronts.parsing import parse_json
from proxy.protocol.model.items import string_at
from proxy.turn.model.errors import RequestError
from proxy.upstream import addresses
from proxy.upstream.client import ConnectionLostError, NotSentError, Reply
from proxy.upstream.headers import end_to_end, workspace_header
from proxy.web import bodies
from proxy.web.live import UNBUFFERED, LiveBody, ReaderGoneError
from proxy.web.state import STATE
from proxy.web.unserved import not_served

_NAMED_ENDPOINT = re.compile(r"(?:/api/2\.0)?/serving-endpoints/([^/]+)")
# aiohttp has already decoded the body.
_NOT_FORWARDED = ("content-length", "content-encoding")
# A client calls these to get its token, so it has none to show.
_SIGN_IN_PATHS = ("/oidc/", "/.well-known/")


def normalised(request: web.Request) -> str:
    return posixpath.normpath("/" + unquote(request.rel_url.raw_path).lstrip("/"))


async def side_call(request: web.Request, path: str) -> web.StreamResponse:
    """A call under `responses` that starts no turn goes beside the place where its model's turns go."""
    data = await bodies.read_body(request)
    route = request.app[STATE].settings.route_for(_model_in(data))
    return await forward(request, route, path, data, is_agent_call=True)


async def other_path(request: web.Request, path: str, data: bytes | None = None) -> web.StreamResponse:
    settings = request.app[STATE].settings
    # Some servers read "..;" and a backslash as a step up.
    is_plain = path.isprintable() and "\\" not in path and "/.." not in path
    patterns = settings.server.relay_paths
    if not is_plain or not any(
        fnmatch.fnmatchcase(each, pattern) for pattern in patterns for each in (path, f"{path}/")
    ):
        raise not_served(path)
    data = await bodies.read_body(request) if data is None else data
    return await forward(request, _route_of(settings, path, data), path, data)


async def forward(
    request: web.Request, route: Route | None, path: str, data: bytes, is_agent_call: bool = False
) -> web.StreamResponse:
    state = request.app[STATE]
    # A reload while the caller is looked up must not change which headers are held back.
    identity = state.gateway.identity
    target = route or state.settings.routes[0]
    query = request.rel_url.raw_query_string
    owner = "signing in"
    added = {}
    if not path.startswith(_SIGN_IN_PATHS):
        # An agent that checks no credential of its own must not be open to those whom the proxy turns away.
        owner = (await identity.caller(request.headers.items(), query, request.remote)).plain_owner
        added = workspace_header(target.workspace_id)
    url = addresses.with_query(addresses.relay_url(target, path, is_agent_call, matched=route is not None), query)
    outgoing = identity.outgoing(request.headers.items())
    kept = (pair for pair in outgoing if pair[0].lower() not in (*_NOT_FORWARDED, *added))
    headers = [*kept, *added.items()]
    timeout = target.idle_timeout or None
    with state.gateway.seats.for_relay(owner):
        try:
            async with asyncio.timeout(timeout):
                client = state.instance.client
                reply = await client.send(request.method, url, headers, data or None, decompress=False)
        except (NotSentError, ConnectionLostError, TimeoutError) as error:
            cause = str(error) or f"no answer in {timeout:g} s"
            raise RequestError("agent_unreachable", f"The request could not be relayed: {cause}.") from None
        with contextlib.closing(reply):
            return await _copy(request, reply, timeout)


async def _copy(request: web.Request, reply: Reply, timeout: float | None) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers.items()))
    # A relayed page would share an origin with the playground and its token.
    response.headers["Content-Security-Policy"] = "sandbox"
    if reply.content_type == "text/event-stream":
        response.headers.update(UNBUFFERED)
    with contextlib.suppress(ReaderGoneError):
        body = await LiveBody.open(request, response, heartbeat=None)
        try:
            while chunk := await asyncio.wait_for(reply.read(), timeout):
                if not body.push(chunk):
                    await body.drain()
        except (ConnectionLostError, TimeoutError):
            body.drop()
    return response


def _route_of(settings: Settings, path: str, data: bytes) -> Route | None:
    """Paths such as /serving-endpoints/chat/completions name no endpoint, and their bodies do."""
    if model := _model_in(data):
        return settings.route_for(model)
    named = _NAMED_ENDPOINT.match(path)
    return settings.route_for(named[1]) if named else None


def _model_in(data: bytes) -> str:
    try:
        return string_at(parse_json(data), "model")
    except RequestError:
        return ""
