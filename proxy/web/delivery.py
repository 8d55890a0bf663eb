"""Serves a front over HTTP: starts the turn that it asks for, and sends that as a stream or as one result."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator

from aiohttp import web

from proxy.fronts.errors import error_body
from proxy.fronts.interface import Asked, Call, Encoder, Endpoint, Relayed
from proxy.gateway.gateway import AgentRefusedError, Reads
from proxy.gateway.handle import Handle
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.turn.views.response import error_in
from proxy.web import bodies, relay
from proxy.web.filters import Query, caller_and_query
from proxy.web.live import UNBUFFERED, LiveBody, ReaderGoneError
from proxy.web.replies import ID_HEADER, json_reply
from proxy.web.state import STATE, caller_of, gateway_of

# Anything else could break the reply's headers, in a client or in a load balancer.
_REQUEST_ID = re.compile("[ -~]{1,200}")


async def serve(endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
    call = Call(
        request.app[STATE].settings, relay.normalised(request), request.headers, await bodies.read_body(request)
    )
    parsed = endpoint.parse(call)
    if parsed is None:
        return await relay.other_path(request, call.path, call.body)
    if isinstance(parsed, Relayed):
        return await relay.forward(request, parsed.route, parsed.path, call.body, parsed.is_agent_call)
    if isinstance(parsed, dict):
        await caller_and_query(request, Query)
        return json_reply(parsed)
    reply = start(request, parsed)
    # This frame lives as long as the stream.
    del call, parsed
    return await reply


async def start(request: web.Request, asked: Asked) -> web.StreamResponse:
    """Headers wait for the agent's first status, so that a refusal can still be an HTTP error."""
    ask, streams, encoder = asked
    reads: Reads = "events" if streams else None if ask.request.background else "result"
    headers_due = time.monotonic() + request.app[STATE].settings.server.heartbeat
    try:
        handle = await gateway_of(request).start(await caller_of(request), ask, reads)
    except AgentRefusedError as error:
        return web.Response(status=error.refusal.status, headers=error.refusal.headers, body=error.refusal.body)
    del ask, asked
    with handle:
        reply = TurnReply(request, handle, encoder(handle.turn))
        if not reads:
            return await reply.acknowledgement()
        return await (reply.stream() if streams and not handle.early_end else reply.result(headers_due))


class TurnReply:
    """Owns the HTTP reply to one request about a turn."""

    __slots__ = ("_encoder", "_handle", "_headers", "_request")

    def __init__(self, request: web.Request, handle: Handle, encoder: Encoder) -> None:
        self._request = request
        self._handle = handle
        self._encoder = encoder
        self._headers = {ID_HEADER: handle.turn.id}
        if handle.request_id and _REQUEST_ID.fullmatch(handle.request_id):
            self._headers["X-Request-Id"] = handle.request_id

    async def acknowledgement(self) -> web.Response:
        return json_reply(self._encoder.result(await self._handle.so_far()), headers=self._headers)

    async def stream(self, after: int = -1) -> web.StreamResponse:
        async with self._live("text/event-stream; charset=utf-8") as body:
            try:
                await self._handle.events(self._encoder, body, after)
                body.push(self._encoder.ending)
            except RequestError as error:
                body.push(self._encoder.interruption(error))
                body.drop()
        return body.response

    async def result(self, headers_due: float) -> web.StreamResponse:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(headers_due - time.monotonic()):
                return self._in_time(self._handle.early_end or await self._handle.result())
        async with self._live("application/json") as body:
            body.push(sse.HEARTBEAT)
            try:
                response = await self._handle.result()
            except RequestError as error:
                slices = [jsonio.dumps(error_body(error.status, error.code, error.message))]
                await body.end_with(slices, breaks_off=True)
            else:
                whole = jsonio.dumps_in_slices(self._encoder.result(response)), False
                await body.end_with(*self._encoder.late_failure(response) if error_in(response) else whole)
        return body.response

    def _in_time(self, response: Json) -> web.Response:
        turn_id = self._handle.turn.id
        if not (failure := error_in(response)):
            return json_reply(self._encoder.result(response), headers=self._headers)
        # No client repeats a 504 or a 400 that carries this header, and a repeat would run the task again.
        status = 504 if failure["severity"] == "error" else 400
        # databricks-sdk repeats a request whose `error` has words such as "Unexpected error", so the agent's stay out.
        body = error_body(status, failure["code"], f"{failure['message']} ({turn_id} has the cause)")
        body["message"] = f"{failure['message']} ({failure['detail']})"
        longtask = {"failure": failure, "response_id": turn_id}
        return json_reply({**body, "longtask": longtask}, status, self._headers | {"x-should-retry": "false"})

    @contextlib.asynccontextmanager
    async def _live(self, content_type: str) -> AsyncIterator[LiveBody]:
        response = web.StreamResponse(headers=UNBUFFERED | {"Content-Type": content_type} | self._headers)
        body = await LiveBody.open(self._request, response, self._request.app[STATE].settings.server.heartbeat)
        try:
            with contextlib.suppress(ReaderGoneError):
                yield body
        finally:
            body.finish()
