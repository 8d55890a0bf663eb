"""A reader that may leave before its turn's end. The turn goes on."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Protocol

from proxy.gateway.handle import Handle
from proxy.runtime.log.feed import Sink
from proxy.turn.views.encoding import Encodes
from proxy.turn.views.events import Ended, Event


class Watches(Protocol):
    from_now: bool
    patience: float | None
    has_enough: bool

    def encode(self, events: Sequence[Event]) -> bytes: ...


async def watch(handle: Handle, watcher: Watches, sink: Sink) -> bool:
    """Push events until the watcher has enough or its patience is over. True if the turn's end was among them."""
    if watcher.has_enough or (watcher.from_now and handle.turn.ended):
        return False
    watched = _Watched(watcher)
    with contextlib.suppress(TimeoutError):
        async with watched.deadline:
            await handle.events(watched, sink, since=handle.turn.next_sequence if watcher.from_now else 0)
    return watched.saw_end


class _Watched(Encodes):
    def __init__(self, watcher: Watches) -> None:
        self.deadline = asyncio.timeout(watcher.patience)
        self.saw_end = False
        self._watcher = watcher

    def encode(self, events: Sequence[Event]) -> bytes:
        if self._watcher.has_enough or not events:
            return b""
        data = self._watcher.encode(events)
        self.saw_end = isinstance(events[-1], Ended)
        if self._watcher.has_enough and not self.deadline.expired():
            self.deadline.reschedule(0)
        return data
