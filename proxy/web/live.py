"""A reply's body that is written as a turn goes on, and kept alive in between."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Self

from aiohttp import HttpVersion11, web

from proxy.protocol.wire import sse

_HIGH_WATER = 64 * 1024
_LONGEST_CONGESTION = 600
_GRID_POINTS = 100

# Without these a load balancer may buffer or compress the stream.
UNBUFFERED = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}


class ReaderGoneError(Exception):
    pass


async def at_readers_pace(slices: Iterable[bytes]) -> AsyncIterator[bytes]:
    """A large reply is made as fast as its client reads it, and other work goes on in between."""
    task = asyncio.current_task()
    assert task is not None
    for each in slices:
        # aiohttp would wait forever for a client that reads nothing.
        limit = task.get_loop().call_later(_LONGEST_CONGESTION, task.cancel)
        try:
            yield each
        finally:
            limit.cancel()
        await asyncio.sleep(0)


def _blank_line() -> bytes:
    return sse.HEARTBEAT


class LiveBody:
    """Writes to the socket itself, because a turn's driver must be able to do so without waiting."""

    __slots__ = (
        "_chunked",
        "_heartbeat",
        "_last_write",
        "_loop",
        "_request",
        "_timer",
        "_transport",
        "pulse",
        "response",
    )

    def __init__(self, request: web.Request, response: web.StreamResponse, heartbeat: float | None) -> None:
        if request.transport is None:
            raise ReaderGoneError
        self.response = response
        # What breaks a silence.
        self.pulse: Callable[[], bytes] = _blank_line
        self._request = request
        self._transport = request.transport
        self._heartbeat = heartbeat or 0
        self._chunked = response.headers.get("Transfer-Encoding") == "chunked"
        self._loop = asyncio.get_running_loop()
        self._last_write = self._loop.time()
        self._timer = self._loop.call_later(heartbeat, self._beat) if heartbeat else None

    @classmethod
    async def open(cls, request: web.Request, response: web.StreamResponse, heartbeat: float | None) -> Self:
        if request.version < HttpVersion11:
            # It has no chunks, so only the connection's end marks the body's.
            response.force_close()
        try:
            await response.prepare(request)
        except ConnectionError:
            raise ReaderGoneError from None
        return cls(request, response, heartbeat)

    def push(self, frames: bytes) -> bool:
        transport = self._transport
        if transport.is_closing():
            return False
        # An empty chunk would end the body.
        if not (self._chunked and frames):
            transport.write(frames)
        elif len(frames) <= _HIGH_WATER:
            transport.write(b"%x\r\n%b\r\n" % (len(frames), frames))
        else:
            # All readers then share one copy.
            transport.writelines((b"%x\r\n" % len(frames), frames, b"\r\n"))
        self._last_write = self._loop.time()
        return transport.get_write_buffer_size() <= _HIGH_WATER

    async def drain(self) -> None:
        try:
            if self._transport.get_write_buffer_size() > _HIGH_WATER:
                await asyncio.wait_for(self._request.writer.drain(), _LONGEST_CONGESTION)
        except (TimeoutError, ConnectionError):
            self._transport.abort()
        if self._transport.is_closing():
            raise ReaderGoneError

    async def end_with(self, slices: Iterable[bytes], breaks_off: bool = False) -> None:
        """Send the rest of the body as fast as the client reads it, with no heartbeat inside."""
        self.finish()
        for each in slices:
            await self.drain()
            self.push(each)
            await asyncio.sleep(0)
        if breaks_off:
            self.drop()

    def finish(self) -> None:
        if self._timer:
            self._timer.cancel()

    def drop(self) -> None:
        """Send what is buffered and close without the last chunk, so that the client knows of the loss."""
        self.finish()
        self._transport.close()

    def _beat(self) -> None:
        # Beats fall on a grid, a little early, so that thousands of silent readers wake the process seldom.
        grid = self._heartbeat / _GRID_POINTS
        if self._loop.time() - self._last_write > self._heartbeat - grid - 0.01:
            self._last_write = self._loop.time()
            if not self._transport.get_write_buffer_size():
                self.push(self.pulse())
        self._timer = self._loop.call_at((self._last_write + self._heartbeat) // grid * grid, self._beat)
