"""Hands a reply's body on in the socket's own callback. Waking a task for each read would cost a sixth more CPU."""

import asyncio
from collections.abc import Callable
from typing import cast

import aiohttp


async def pump(response: aiohttp.ClientResponse, take: Callable[[bytes], None]) -> None:
    """Call `take` with each piece of the body, until its end. Raises what reading, or `take`, raised."""
    transport = response.connection.transport if response.connection else None
    between = _Between(response.content, take)
    between.pass_on()
    if transport is None:
        between.finish()
    else:
        between.inner = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(between)
    await between.over


class _Between(asyncio.Protocol):
    """Stands between the socket and aiohttp, which still parses HTTP."""

    __slots__ = ("_content", "_take", "inner", "over")

    def __init__(self, content: aiohttp.StreamReader, take: Callable[[bytes], None]) -> None:
        self._content, self._take = content, take
        self.inner: asyncio.Protocol
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self.inner.data_received(data)
        self.pass_on()

    def eof_received(self) -> bool | None:
        return self.inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self.inner.connection_lost(exc)
        self.pass_on()
        self.finish()

    def resume_writing(self) -> None:
        self.inner.resume_writing()

    def pause_writing(self) -> None:
        self.inner.pause_writing()

    def pass_on(self) -> None:
        content, over = self._content, self.over
        try:
            while not over.done() and (piece := content.read_nowait()):
                self._take(piece)
        except Exception as error:
            if not over.done():
                over.set_exception(error)
        if content.at_eof() and not over.done():
            over.set_result(None)

    def finish(self) -> None:
        if not self.over.done():
            self.over.set_exception(aiohttp.ServerDisconnectedError())
