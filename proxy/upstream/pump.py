"""Hands a reply's body on in the socket's own callback, because waking a task for each read is costly."""

import asyncio
from collections.abc import Callable
from typing import cast

import aiohttp

# A burst is taken in slices of this size, and the instance's other work goes on between them.
SLICE_BYTES = 32 * 1024
_SLOW_PAUSE = 0.005

# True asks for a burst to be read more slowly. Reading never stops, so it never waits on the store.
Take = Callable[[bytes], bool | None]


async def pump(response: aiohttp.ClientResponse, take: Take) -> None:
    """Call `take` with each piece of the body, until its end. Raises what reading, or `take`, raised."""
    transport = response.connection.transport if response.connection else None
    between = _Between(response, take, transport)
    between.pass_on(everything=transport is None)
    if transport is None:
        between.finish()
    else:
        between.inner = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(between)
    try:
        await between.over
    finally:
        # An error's traceback leads back to the future that keeps it, and that cycle would hold the whole turn.
        between.over = asyncio.get_running_loop().create_future()
        between.over.cancel()


class _Between(asyncio.Protocol):
    """Stands between the socket and aiohttp, which parses all but the reads that are exactly one HTTP chunk."""

    def __init__(self, response: aiohttp.ClientResponse, take: Take, transport: asyncio.Transport | None) -> None:
        self._content = response.content
        self._take = take
        self._transport = transport
        self._is_plain = "Content-Encoding" not in response.headers
        self._between_chunks = False
        self.inner: asyncio.Protocol
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        size, _, rest = data.partition(b"\r\n")
        piece = rest[:-2]
        is_one_chunk = 0 < len(piece) < SLICE_BYTES and size.lower() == b"%x" % len(piece) and rest[-2:] == b"\r\n"
        if is_one_chunk and self._between_chunks and not self.over.done():
            # A paced stream is nearly all such reads. Each would leave aiohttp's parser just as it is.
            try:
                self._take(piece)
            except Exception as error:
                self._fail(error)
            return
        self.inner.data_received(data)
        # If aiohttp has found the same piece in this read, its parser stands between two chunks.
        self._between_chunks = self.pass_on() == piece and is_one_chunk and self._is_plain

    def eof_received(self) -> bool | None:
        return self.inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        # Once it knows of the loss, aiohttp gives out none of what it has.
        self.pass_on(everything=True)
        self.inner.connection_lost(exc)
        self.pass_on(everything=True)
        self.finish()

    def resume_writing(self) -> None:
        self.inner.resume_writing()

    def pause_writing(self) -> None:
        self.inner.pause_writing()

    def pass_on(self, everything: bool = False) -> bytes | None:
        """Gives what it passed on, if that was all that aiohttp had and the body goes on."""
        content = self._content
        piece = None
        try:
            while not self.over.done() and (piece := content.read_nowait(SLICE_BYTES)):
                slowly = self._take(piece)
                if len(piece) < SLICE_BYTES and not everything:
                    break
                if not everything:
                    self._give_way(_SLOW_PAUSE if slowly else 0)
                    return None
        except Exception as error:
            self._fail(error)
        if content.at_eof() and not self.over.done():
            self.over.set_result(None)
        return None if self.over.done() else piece

    def finish(self) -> None:
        self._fail(aiohttp.ServerDisconnectedError())

    def _fail(self, error: Exception) -> None:
        if not self.over.done():
            self.over.set_exception(error)

    def _give_way(self, seconds: float) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.pause_reading()
        asyncio.get_running_loop().call_later(seconds, self._go_on)

    def _go_on(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.resume_reading()
        self.pass_on()
