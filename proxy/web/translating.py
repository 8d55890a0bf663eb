"""The sink of a reader whose protocol is not that of the log."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from proxy.web.live import LiveBody


class TranslatingSink:
    """A turn's driver calls `push` itself, so a fault in a translation is kept for the reader's own task to raise."""

    __slots__ = ("_body", "_buffered", "_fault", "_pause", "_translate")

    def __init__(self, body: LiveBody, translate: Callable[[bytes], bytes]) -> None:
        self._body = body
        self._translate = translate
        self._fault: Exception | None = None
        self._pause = asyncio.Lock()
        # Not None during a pause.
        self._buffered: list[bytes] | None = None

    def push(self, frames: bytes) -> bool:
        if self._buffered is not None:
            self._buffered.append(frames)
            return False
        try:
            data = self._translate(frames)
        except Exception as fault:
            self._fault = fault
            return False
        return self._body.push(data) if data else True

    async def drain(self) -> None:
        await self.flush()
        await self._body.drain()

    async def flush(self) -> None:
        """Wait until all that was pushed has been translated. Call it after the turn's end."""
        async with self._pause:
            if self._fault:
                raise self._fault

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        async with self._pause:
            self._buffered = []
            try:
                yield
            finally:
                buffered = self._buffered
                self._buffered = None
                self.push(b"".join(buffered))
