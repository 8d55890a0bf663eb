"""Who follows which turn."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Collection, Iterator

from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.turn.history import threads
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn


class Presence:
    """Counts this instance's readers. It tells a turn's driver of them, or the store if the driver is elsewhere."""

    def __init__(self, context: Context, drivers: DriverRegistry) -> None:
        self._context = context
        self._drivers = drivers
        self._followers: Counter[str] = Counter()
        # Followed turns whose fate depends on it, and turns polled since the last report.
        self._to_report: set[str] = set()
        self._polled: set[str] = set()
        # Any instance may need to know whether these have a reader, so they are reported even by their holder.
        self._of_threads: set[str] = set()
        drivers.listeners.append(self._tell_new_driver)

    def start(self) -> None:
        self._context.tasks.repeat(self._report)

    @property
    def followed(self) -> Collection[str]:
        return self._followers.keys()

    @contextlib.contextmanager
    def following(self, turn: Turn) -> Iterator[None]:
        self._followers[turn.id] += 1
        if self._matters_elsewhere(turn):
            self._to_report.add(turn.id)
        if not turn.request.background and (turn.conversation_id or "").startswith(threads.ID_PREFIX):
            self._of_threads.add(turn.id)
        self._tell_driver(turn.id)
        try:
            yield
        finally:
            self._followers[turn.id] -= 1
            if not self._followers[turn.id]:
                del self._followers[turn.id]
                self._of_threads.discard(turn.id)
                if turn.id in self._to_report:
                    # The clock runs from now, and not from the last report.
                    self._to_report.remove(turn.id)
                    self._polled.add(turn.id)
                self._tell_driver(turn.id)

    def polled(self, turn: Turn) -> None:
        if self._matters_elsewhere(turn) and not turn.ended:
            self._polled.add(turn.id)
        self._drivers.post(turn.id, inputs.Polled())

    async def _report(self) -> None:
        await asyncio.sleep(min(1.0, *(route.abandon_after / 4 for route in self._context.settings.routes)))
        seen = {each for each in self._to_report | self._polled if not self._drivers.get(each)} | self._of_threads
        self._polled.clear()
        if seen:
            await self._context.store.leases.saw(list(seen))

    def _matters_elsewhere(self, turn: Turn) -> bool:
        return not turn.request.store or not turn.request.background

    def _tell_new_driver(self, turn_id: str) -> None:
        if turn_id in self._followers:
            self._tell_driver(turn_id)

    def _tell_driver(self, turn_id: str) -> None:
        self._drivers.post(turn_id, inputs.ReadersChanged(turn_id in self._followers))
