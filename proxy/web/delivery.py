"""Serves a front over HTTP: starts or finds the turn that it asks for, and sends that as a stream or as one result."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Iterator

from aiohttp import web

from proxy.fronts.errors import error_body
from proxy.fronts.interface import Asked, Call, Encoder, Endpoint, Parsed, Relayed, Reply, Watcher
from proxy.gateway.gateway import AgentRefusedError, Reads
from proxy.gateway.handle import Handle
from proxy.gateway.libraries import is_ai_sdk
from proxy.gateway.visit import Visit
from proxy.gateway.watching import watch
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.store.database import DataRefusedError, StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.turn.views.response import error_in
from proxy.web import bodies, relay
from proxy.web.filters import Query, caller_and_query
from proxy.web.live import UNBUFFERED, LiveBody, ReaderGoneError
from proxy.web.receipts import receipt_of
from proxy.web.replies import ID_HEADER, as_request_error, headers_of, json_reply
from proxy.web.state import STATE, caller_of, gateway_of

# Anything else could break the reply's headers, in a client or in a load balancer.
_REQUEST_ID = re.compile("[ -~]{1,200}")


async def serve(endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
    call = Call(request.app[STATE].settings, relay.normalised(request), request.headers, b"")
    try:
        call = call._replace(body=await bodies.read_body(request))
        opened = await _dispatch(request, call, endpoint.parse(call))
    except (RequestError, StoreUnavailableError, DataRefusedError) as cause:
        if endpoint.refusal is None:
            raise
        error = as_request_error(cause)
        refusal = endpoint.refusal(call, error)
        return _plain(refusal._replace(headers=headers_of(error)) if refusal.status == error.status else refusal)
    # This frame lives as long as the stream.
    del call
    return await opened.send() if isinstance(opened, TurnReply) else opened


async def start(request: web.Request, asked: Asked) -> web.StreamResponse:
    opened = await _open(request, asked)
    del asked
    return await opened.send() if isinstance(opened, TurnReply) else opened


async def _dispatch(request: web.Request, call: Call, parsed: Parsed) -> "TurnReply | web.StreamResponse":
    match parsed:
        case None:
            return await relay.other_path(request, call.path, call.body)
        case Relayed():
            return await relay.forward(request, parsed.route, parsed.path, call.body, parsed.is_agent_call)
        case Reply():
            await (caller_and_query(request, Query) if request.method == "GET" else caller_of(request))
            return _plain(parsed)
        case Visit():
            await gateway_of(request).visit(await caller_of(request), parsed)
            return web.Response(status=202)
    return await _open(request, parsed)


async def _open(request: web.Request, asked: Asked) -> "TurnReply | web.StreamResponse":
    """Headers wait for the agent's first status, so that a refusal can still be an HTTP error."""
    ask, streams, encoder, stops_if_left = asked
    gateway = gateway_of(request)
    headers_due = time.monotonic() + request.app[STATE].settings.server.heartbeat
    caller = await caller_of(request)
    if isinstance(ask, Visit):
        # It reads from now on, so it does not matter whether older events are still kept.
        handle = await gateway.visit(caller, ask, "result" if streams else None)
        handle.stops_if_left = stops_if_left
        reply = TurnReply(request, handle, encoder(handle.turn))
        return reply if streams else reply.as_json(await handle.standing())
    reads: Reads = "events" if streams else None if ask.request.background else "result"
    receipt = None if ask.earlier_tries is None else receipt_of(request)
    try:
        handle = await gateway.start(caller, ask, reads, stops_if_left, receipt)
    except AgentRefusedError as error:
        return web.Response(status=error.refusal.status, headers=error.refusal.headers, body=error.refusal.body)
    writer = encoder(handle.turn)
    streams = streams and (writer.always_streams or not handle.early_end)
    reply = TurnReply(request, handle, writer, None if streams else headers_due)
    return reply if reads else reply.as_json(await handle.so_far())


def _plain(reply: Reply) -> web.Response:
    headers = dict(reply.headers)
    if reply.body is None:
        return web.Response(status=reply.status, headers=headers)
    return json_reply(reply.body, reply.status, headers)


class TurnReply:
    """Owns the HTTP reply to one request about a turn."""

    __slots__ = ("_encoder", "_handle", "_headers", "_headers_due", "_request")

    def __init__(
        self, request: web.Request, handle: Handle, encoder: Encoder, headers_due: float | None = None
    ) -> None:
        """With `headers_due` it sends one result, and without it a stream."""
        self._request = request
        self._handle = handle
        self._encoder = encoder
        self._headers_due = headers_due
        self._headers = {ID_HEADER: handle.turn.id}
        if handle.request_id and _REQUEST_ID.fullmatch(handle.request_id):
            self._headers["X-Request-Id"] = handle.request_id

    def as_json(self, response: Json) -> web.Response:
        return json_reply(self._encoder.result(response), headers=self._headers)

    async def send(self) -> web.StreamResponse:
        with self._handle:
            return await (self.stream() if self._headers_due is None else self.result(self._headers_due))

    async def stream(self, after: int = -1) -> web.StreamResponse:
        async with self._live("text/event-stream; charset=utf-8") as body:
            body.pulse = self._encoder.heartbeat
            try:
                if isinstance(self._encoder, Watcher):
                    await self._watch(self._encoder, body)
                else:
                    await self._handle.events(self._encoder, body, after)
                    body.push(self._encoder.ending)
            except (RequestError, StoreUnavailableError) as error:
                body.push(self._encoder.interruption(as_request_error(error)))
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

    async def _watch(self, watcher: Watcher, body: LiveBody) -> None:
        body.push(watcher.opening())
        saw_end = await watch(self._handle, watcher, body)
        body.push(watcher.ending if saw_end else watcher.parting(await self._handle.standing()))

    def _in_time(self, response: Json) -> web.Response:
        turn_id = self._handle.turn.id
        if not (failure := error_in(response)):
            return self.as_json(response)
        # A repeat would run the task again. Only the AI SDK repeats a 504 that carries this header, and none a 400.
        status = 504 if failure["severity"] == "error" and not is_ai_sdk(self._request.headers) else 400
        # databricks-sdk repeats a request whose `error` has words such as "Unexpected error", so the agent's stay out.
        body = error_body(status, failure["code"], f"{failure['message']} ({turn_id} has the cause)")
        body["message"] = f"{failure['message']} ({failure['detail']})"
        longtask = {"failure": failure, "response_id": turn_id}
        return json_reply({**body, "longtask": longtask}, status, self._headers | {"x-should-retry": "false"})

    @contextlib.asynccontextmanager
    async def _live(self, content_type: str) -> AsyncIterator[LiveBody]:
        response = web.StreamResponse(headers=UNBUFFERED | {"Content-Type": content_type} | self._headers)
        with self._noting_a_hang_up():
            body = await LiveBody.open(self._request, response, self._request.app[STATE].settings.server.heartbeat)
        try:
            with contextlib.suppress(ReaderGoneError), self._noting_a_hang_up():
                yield body
        finally:
            body.finish()

    @contextlib.contextmanager
    def _noting_a_hang_up(self) -> Iterator[None]:
        try:
            yield
        except (ReaderGoneError, asyncio.CancelledError):
            # A shutdown cancels too, and leaves the connection open.
            if self._request.transport is None or self._request.transport.is_closing():
                self._handle.note_hang_up()
            raise
