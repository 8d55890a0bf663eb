"""Turns a request into a socket, or says why not."""

import asyncio
import contextlib

from aiohttp import web

from proxy.runtime.context import Context
from proxy.turn.model.errors import RequestError
from proxy.web import bodies
from proxy.web.live import ReaderGoneError
from proxy.web.state import STATE, caller_of
from proxy.web.websocket.connection import Connection, Socket

# A frame past the limit of a body gets an error event. One past this is not even read, and closes the socket.
_MAX_FRAME = 2 * bodies.MAX_BODY
_CLOSE_WITHIN = 0.5
_LOOK_EVERY = 0.1


class Sockets:
    """Owns an instance's open sockets, and tells them of a drain."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: set[Connection] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def serve(self, request: web.Request) -> web.StreamResponse:
        state = request.app[STATE]
        await caller_of(request)
        self._context.require_staying()
        if len(self._open) >= (limit := state.settings.server.max_turns):
            raise RequestError("too_many_sockets", f"This instance is at its limit of {limit} sockets (max_turns).")
        socket: Socket = web.WebSocketResponse(
            timeout=_CLOSE_WITHIN, compress=False, max_msg_size=_MAX_FRAME, decode_text=False
        )
        if not socket.can_prepare(request):
            message = "The WebSocket handshake is not whole. A load balancer must pass on Upgrade and Connection."
            raise RequestError("invalid_request", message)
        with contextlib.suppress(ReaderGoneError, ConnectionError), contextlib.ExitStack() as stack:
            await socket.prepare(request)
            connection = Connection(request, socket)
            task = asyncio.current_task()
            assert task is not None
            self._open.add(connection)
            stack.callback(self._open.discard, connection)
            state.followers.add(task)
            stack.callback(state.followers.discard, task)
            if self._timer is None:
                self._look_for_drain()
            await connection.serve()
        return socket

    def _look_for_drain(self) -> None:
        for connection in self._open if self._context.leaving else ():
            connection.close_if_due()
        self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look_for_drain) if self._open else None


def is_asked_for(request: web.Request) -> bool:
    """The key still shows it where a load balancer has dropped `Upgrade`."""
    return "Sec-WebSocket-Key" in request.headers or request.headers.get("Upgrade", "").lower() == "websocket"
