"""Hands a reply's body on in the socket's own callback. Waking a task for each read would cost a sixth more CPU."""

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
    between = _Between(response.content, take, transport)
    between.pass_on(everything=transport is None)
    if transport is None:
        between.finish()
    else:
        between.inner = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(between)
    await between.over


class _Between(asyncio.Protocol):
    """Stands between the socket and aiohttp, which still parses HTTP."""

    __slots__ = ("_content", "_take", "_transport", "inner", "over")

    def __init__(self, content: aiohttp.StreamReader, take: Take, transport: asyncio.Transport | None) -> None:
        self._content, self._take, self._transport = content, take, transport
        self.inner: asyncio.Protocol
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self.inner.data_received(data)
        self.pass_on()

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

    def pass_on(self, everything: bool = False) -> None:
        content, over = self._content, self.over
        try:
            while not over.done() and (piece := content.read_nowait(SLICE_BYTES)):
                slowly = self._take(piece)
                if len(piece) < SLICE_BYTES and not everything:
                    break
                if not everything:
                    self._give_way(_SLOW_PAUSE if slowly else 0)
                    return
        except Exception as error:
            if not over.done():
                over.set_exception(error)
        if content.at_eof() and not over.done():
            over.set_result(None)

    def finish(self) -> None:
        if not self.over.done():
            self.over.set_exception(aiohttp.ServerDisconnectedError())

    def _give_way(self, seconds: float) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.pause_reading()
        asyncio.get_running_loop().call_later(seconds, self._go_on)

    def _go_on(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.resume_reading()
        self.pass_on()
