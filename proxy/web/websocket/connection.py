"""One socket from its upgrade to its close: reading frames, queueing them by lane, and the limits."""

import asyncio
import contextlib
from collections import deque
from typing import Literal

from aiohttp import WSCloseCode, WSMsgType, web

from proxy.fronts import parsing
from proxy.fronts.socket import client_events
from proxy.fronts.socket.server_events import error_event
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.web.live import LiveBody, ReaderGoneError
from proxy.web.state import STATE
from proxy.web.websocket.session import Session

MAX_LANES = 32
MAX_QUEUED = 64
MAX_QUEUED_BYTES = 2 * parsing.MAX_BODY
LIFETIME = 3600

Socket = web.WebSocketResponse[Literal[False]]


class Connection:
    """Owns a socket's tasks: one that reads, and one for each lane that has work."""

    def __init__(self, request: web.Request, socket: Socket) -> None:
        self._request = request
        self._socket = socket
        self._state = request.app[STATE]
        self._body = LiveBody(request, socket, heartbeat=None)
        self._session = Session(request, self._body)
        # Each lane's requests that have not begun, with their sizes.
        self._lanes: dict[str | None, deque[tuple[Json, int]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_old = False
        self._close_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def serve(self) -> None:
        self._tasks.update((asyncio.create_task(self._read()), asyncio.create_task(self._keep_time())))
        try:
            code = await self._close_code
        except asyncio.CancelledError:
            if self._request.transport is None:
                raise
            code = WSCloseCode.SERVICE_RESTART
        finally:
            for task in self._tasks:
                task.cancel()
            self._session.forget()
            await asyncio.wait(self._tasks)
        await self._socket.close(code=code, drain=False)

    def close_if_due(self) -> None:
        """Neither age nor a drain cuts a running response."""
        if self._state.instance.leaving:
            # A drain waits for every turn that has a reader, and these have ended.
            self._session.forget()
            if not self._lanes:
                self._close(WSCloseCode.SERVICE_RESTART)
        elif self._is_old and not self._lanes and not self._close_code.done():
            self._session.send(error_event(_too_old()))
            self._close(WSCloseCode.OK)

    def _close(self, code: int) -> None:
        if not self._close_code.done():
            self._close_code.set_result(code)

    async def _keep_time(self) -> None:
        """Pings keep a load balancer from closing the socket. No pong is awaited: a busy client may send none."""
        loop = asyncio.get_running_loop()
        old_at = loop.time() + LIFETIME
        while True:
            # A lane is found silent only at the second look.
            heartbeat = self._state.settings.server.heartbeat / 2
            await asyncio.sleep(heartbeat if self._is_old else min(heartbeat, old_at - loop.time()))
            self._session.beat()
            self._is_old = loop.time() >= old_at
            self.close_if_due()

    async def _read(self) -> None:
        try:
            with contextlib.suppress(ReaderGoneError, ConnectionError):
                while await self._take_frame():
                    # A client that sends and never reads must not pile up replies.
                    await self._body.drain()
                    await asyncio.sleep(0)
        finally:
            self._close(WSCloseCode.OK)

    async def _take_frame(self) -> bool:
        """False once the socket is closed."""
        message = await self._socket.receive()
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            return False
        stream_id = None
        try:
            if message.type is WSMsgType.BINARY:
                raise RequestError("invalid_request", "Send each event as JSON in a text frame, not a binary one.")
            event = client_events.event_of(message.data)
            if event.get("type") == client_events.STEER:
                await self._session.steer(event)
                return True
            stream_id = client_events.stream_id_of(event)
            if event.get("type") != client_events.CREATE:
                raise RequestError("invalid_request", "type: give response.create or response.steer.", "type")
            self._queue(event, len(message.data), stream_id)
        except RequestError as error:
            self._session.send(error_event(error), stream_id)
        return True

    def _queue(self, event: Json, size: int, stream_id: str | None) -> None:
        if self._is_old:
            raise _too_old()
        sizes = [size, *(each for lane in self._lanes.values() for _, each in lane)]
        if len(sizes) > MAX_QUEUED or sum(sizes) > MAX_QUEUED_BYTES:
            limit = f"{MAX_QUEUED} requests, of {MAX_QUEUED_BYTES >> 20} MiB in all"
            raise RequestError("too_many_requests_queued", f"A socket queues at most {limit}.")
        if stream_id not in self._lanes:
            if len(self._lanes) >= MAX_LANES:
                message = f"A socket runs at most {MAX_LANES} lanes at once."
                raise RequestError("too_many_requests_queued", message, "stream_id")
            self._lanes[stream_id] = deque()
            task = asyncio.create_task(self._work(stream_id))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._lanes[stream_id].append((event, size))

    async def _work(self, stream_id: str | None) -> None:
        lane = self._lanes[stream_id]
        while lane and not self._close_code.done():
            await self._session.create(lane.popleft()[0], stream_id)
        del self._lanes[stream_id]
        self.close_if_due()


def _too_old() -> RequestError:
    message = f"A socket takes new responses for {LIFETIME / 60:g} minutes. Open another."
    return RequestError("websocket_connection_limit_reached", message)
