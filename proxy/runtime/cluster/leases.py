"""This instance's ties to the store: its lease, and what other instances ask of it."""

from collections.abc import Callable

from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.timings import POLL_EVERY, RENEW_EVERY
from proxy.turn.model import inputs


class LeaseKeeper:
    """Renews the lease, passes on other instances' requests, and tells the drivers when the store is lost."""

    def __init__(self, context: Context, drivers: DriverRegistry, wake_readers: Callable[[str], None]) -> None:
        self._context = context
        self._drivers = drivers
        self._wake_readers = wake_readers

    async def start(self) -> None:
        await self._renew()
        repeat = self._context.tasks.repeat
        repeat(self._renew, RENEW_EVERY)
        repeat(self._listen, RENEW_EVERY)
        repeat(self._hear_requests, POLL_EVERY)
        repeat(self._report_outage, POLL_EVERY)

    async def _renew(self) -> None:
        with self._context.health.probing("renew"):
            await self._context.store.leases.renew(self._context.instance_id)

    async def _listen(self) -> None:
        await self._context.store.database.listen(self._wake)

    async def _hear_requests(self) -> None:
        """Stops and steers from other instances. A notification says the same sooner, but may be lost."""
        with self._context.health.probing("poll"):
            nudged = await self._context.store.leases.nudged(self._context.instance_id)
        for turn_id in nudged:
            self._wake(turn_id)

    def _wake(self, turn_id: str) -> None:
        self._drivers.post(turn_id, inputs.Nudged())
        self._wake_readers(turn_id)

    async def _report_outage(self) -> None:
        health = self._context.health
        total = 0
        if cause := health.problem:
            backlogs = [(each.log.backlog, each) for each in self._drivers if not each.log.feed.closed]
            for backlog, driver in sorted(backlogs, key=lambda pair: pair[0]):
                total += backlog
                driver.post(inputs.StoreLost(health.down_for, cause, total))
