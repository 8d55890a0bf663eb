"""The part of a turn's log that readers on its own instance follow."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from proxy.protocol.wire.jsonio import Json

# Frames past this size are not joined, because that would copy them.
_LARGE = 2**20


class Sink(Protocol):
    def push(self, frames: bytes) -> bool:
        """Take the frames without waiting. False asks for no more until `drain` has returned."""

    async def drain(self) -> None: ...


class _Nowhere:
    def push(self, frames: bytes) -> bool:
        return True

    async def drain(self) -> None:
        """Nothing is ever pushed to a reader beyond every event."""


# A reader that wants only to know when the turn has ended.
NOWHERE = _Nowhere()
BEYOND_EVERY_EVENT = 2**62


@dataclass(slots=True, eq=False)
class _Tap:
    sink: Sink
    cursor: int
    released: asyncio.Future[None]


class Feed:
    """Holds only frames that the store does not have yet. A reader that falls behind reads from the store."""

    def __init__(self, next_sequence: int) -> None:
        self.first = self._next = next_sequence
        self.closed = False
        # The final Response, if the feed closed because the turn ended.
        self.response: Json | None = None
        self._frames: list[bytes] = []
        self._taps: list[_Tap] = []

    def publish(self, frames: list[bytes]) -> None:
        """Frames go straight to each reader's socket: waking a task for each would cost more than the rest."""
        if self.closed:
            return
        before = self._next - 1
        self._frames += frames
        self._next += len(frames)
        for tap in self._taps:
            if len(frames) == 1 and tap.cursor == before and not tap.released.done():
                tap.cursor += 1
                if not tap.sink.push(frames[0]):
                    tap.released.set_result(None)
            else:
                self._catch_up(tap)

    def forget_below(self, sequence: int) -> None:
        if not self.closed:
            del self._frames[: sequence - self.first]
            self.first = sequence

    def close(self, response: Json | None = None) -> None:
        if not self.closed:
            self.closed = True
            self.response = response
            for tap in self._taps:
                if not tap.released.done():
                    tap.released.set_result(None)

    async def wait_closed(self) -> None:
        await self.tap(BEYOND_EVERY_EVENT, NOWHERE)

    def is_over_for(self, cursor: int) -> bool:
        return self.closed and cursor >= self._next - 1

    async def tap(self, cursor: int, sink: Sink) -> int:
        """Give `sink` the frames above `cursor` until it is full or the feed closes. Returns the new cursor."""
        tap = _Tap(sink, cursor, asyncio.get_running_loop().create_future())
        self._catch_up(tap)
        if not self.closed:
            self._taps.append(tap)
            try:
                await tap.released
            finally:
                self._taps.remove(tap)
        return tap.cursor

    def _catch_up(self, tap: _Tap) -> None:
        if tap.cursor < self._next - 1 and not tap.released.done():
            frames = self._frames[tap.cursor + 1 - self.first :]
            tap.cursor = self._next - 1
            has_room = True
            for each in frames if max(map(len, frames)) > _LARGE else [b"".join(frames)]:
                has_room = tap.sink.push(each)
            if not has_room:
                tap.released.set_result(None)
