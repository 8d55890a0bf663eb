"""Who follows which turn, and stopping a turn that nobody does."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from proxy.runtime.context import Context
from proxy.runtime.driver import Driver
from proxy.runtime.drivers import Drivers
from proxy.store.database import StoreUnavailableError
from proxy.turn.failures import Failure
from proxy.turn.record import Turn


class Presence:
    def __init__(self, context: Context, drivers: Drivers) -> None:
        self._context, self._drivers = context, drivers
        self._followers: Counter[str] = Counter()
        # Followed turns whose fate depends on it, and turns polled since the last report.
        self._to_report: set[str] = set()
        self._polled: set[str] = set()
        self._countdowns: dict[str, asyncio.Task[None]] = {}
        drivers.observers.append(self._restart_countdown)

    @property
    def followed(self) -> list[str]:
        return list(self._followers)

    @contextlib.contextmanager
    def following(self, turn: Turn) -> Iterator[None]:
        self._followers[turn.id] += 1
        if self._matters_elsewhere(turn):
            self._to_report.add(turn.id)
        self._restart_countdown(turn.id)
        try:
            yield
        finally:
            self._followers[turn.id] -= 1
            if not self._followers[turn.id]:
                del self._followers[turn.id]
                if turn.id in self._to_report:
                    # The clock runs from now, and not from the last report.
                    self._to_report.remove(turn.id)
                    self._polled.add(turn.id)
                self._restart_countdown(turn.id)

    def polled(self, turn: Turn) -> None:
        if self._matters_elsewhere(turn) and not turn.ended:
            self._polled.add(turn.id)
        self._restart_countdown(turn.id)

    async def run(self) -> None:
        """Tell the store of the turns followed here that run elsewhere."""
        interval = min(1.0, min(route.abandon_after for route in self._context.settings.routes) / 4)
        while True:
            await asyncio.sleep(interval)
            seen = [each for each in self._to_report | self._polled if not self._drivers.get(each)]
            self._polled.clear()
            if seen:
                with contextlib.suppress(StoreUnavailableError):
                    await self._context.store.leases.saw(seen)

    def _matters_elsewhere(self, turn: Turn) -> bool:
        return not turn.request.store or (self._context.store.database.shared and not turn.request.background)

    def _restart_countdown(self, turn_id: str) -> None:
        if countdown := self._countdowns.pop(turn_id, None):
            countdown.cancel()
        driver = self._drivers.get(turn_id)
        if driver and not driver.turn.request.background and turn_id not in self._followers:
            self._countdowns[turn_id] = self._context.spawn(self._count_down(driver))

    async def _count_down(self, driver: Driver) -> None:
        limit = driver.route.abandon_after
        unseen_for = 0.0
        while unseen_for < limit:
            await asyncio.sleep(max(0.01, limit - unseen_for))
            unseen_for = await self._unseen_for(driver.turn)
        driver.halt(Failure("cancelled", f"nobody followed the turn for {limit:g} s (abandon_after)"))

    async def _unseen_for(self, turn: Turn) -> float:
        if turn.state != "running":
            return 0.0
        running_for = time.time() - turn.since
        if not self._context.store.database.shared:
            return running_for
        try:
            elsewhere = await self._context.store.leases.last_seen_ago(turn.id)
        except StoreUnavailableError:
            return 0.0
        # While the store was down, no other instance could report its readers.
        return min(running_for, self._context.health.up_for, running_for if elsewhere is None else elsewhere)
