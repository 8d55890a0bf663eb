"""Turns a request into a socket, or says why not."""

import asyncio
import contextlib

from aiohttp import web

from proxy.fronts import parsing
from proxy.runtime.context import Context
from proxy.turn.model.errors import RequestError
from proxy.web.live import ReaderGoneError
from proxy.web.state import caller_of, gateway_of
from proxy.web.websocket.connection import Connection, Socket

# A frame past the limit of a body gets an error event. One past this is not even read, and closes the socket.
_MAX_FRAME = 2 * parsing.MAX_BODY
_CLOSE_WITHIN = 0.5
_LOOK_EVERY = 0.1


class Sockets:
    """Owns an instance's open sockets, and tells them of a drain."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: set[Connection] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def serve(self, request: web.Request) -> web.StreamResponse:
        owner = await (await caller_of(request)).owner()
        self._context.require_staying()
        socket: Socket = web.WebSocketResponse(
            timeout=_CLOSE_WITHIN, compress=False, max_msg_size=_MAX_FRAME, decode_text=False
        )
        if not socket.can_prepare(request):
            message = "The WebSocket handshake is not whole. A load balancer must pass on Upgrade and Connection."
            raise RequestError("invalid_request", message)
        with gateway_of(request).seats.for_socket(owner), contextlib.suppress(ReaderGoneError, ConnectionError):
            await socket.prepare(request)
            connection = Connection(request, socket)
            self._open.add(connection)
            if self._timer is None:
                self._look_for_drain()
            try:
                await connection.serve()
            finally:
                self._open.discard(connection)
        return socket

    def _look_for_drain(self) -> None:
        for connection in self._open if self._context.leaving else ():
            connection.close_if_due()
        self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look_for_drain) if self._open else None


def is_asked_for(request: web.Request) -> bool:
    """The key still shows it where a load balancer has dropped `Upgrade`."""
    return "Sec-WebSocket-Key" in request.headers or request.headers.get("Upgrade", "").lower() == "websocket"
