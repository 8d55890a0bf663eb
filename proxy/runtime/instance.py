"""One process of the proxy, put together: its parts and chores, and how it starts and leaves."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from proxy.logs import logger
from proxy.runtime.cluster.leases import LeaseKeeper
from proxy.runtime.cluster.presence import Presence
from proxy.runtime.cluster.retention import start_retention
from proxy.runtime.cluster.takeover import Takeover
from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.hooks.receivers import Receiver
from proxy.runtime.hooks.sender import HookSender
from proxy.runtime.log.readers import Readers
from proxy.runtime.log.remote_poller import RemotePoller
from proxy.runtime.timings import CLOSING_TIME
from proxy.store.database import StoreUnavailableError
from proxy.turn.model import inputs

_LOG_EVERY = 5
_TAKEN_WITHIN = 5


class Instance(Context):
    """A context, with the parts that hold and follow turns."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.hooks = HookSender(self)
        self.drivers = DriverRegistry(self)
        self.poller = RemotePoller(self)
        self.drivers.listeners.append(self.poller.wake)
        self.readers = Readers(self, self.drivers, self.poller)
        self.presence = Presence(self, self.drivers)
        # A drain with no deadline runs the turns that were queued here, since their tokens and readers cannot move.
        self.finishes_queues = False

    async def start(self, receivers: list[Receiver]) -> None:
        self.tasks.repeat(self.drivers.flusher.run)
        self.tasks.repeat(self.poller.run)
        self.presence.start()
        self.hooks.start(receivers)
        await LeaseKeeper(self, self.drivers, self.poller.wake).start()
        await Takeover(self, self.drivers).start()
        start_retention(self)

    async def drain(self, relays: Callable[[], int]) -> None:
        """Take no new turns, and wait for the running ones to end or move, and for their readers."""
        self.begin_leaving()
        self.finishes_queues = self.settings.server.drain is None
        await self.store.database.make_way()
        for driver in self.drivers:
            driver.post(inputs.Draining())
        logged = None
        logged_at = float("-inf")
        busy_at = time.monotonic()

        def is_done() -> bool:
            nonlocal logged, logged_at, busy_at
            now = time.monotonic()
            # A turn at these stages may not move for days, so its readers are not waited for.
            stages = Counter(map(self.poller.stage_of, self.presence.followed))
            del stages["answers"], stages["credential"]
            left = {"turns": self.drivers.count, "turns_being_read": stages.total(), "relayed_calls": relays()}
            if left != logged and now - logged_at >= _LOG_EVERY:
                logger.info("draining", **left, seconds=self.settings.server.drain, to_cut_short="signal again")
                logged = left
                logged_at = now
            if sum(left.values()) > stages["free"] + stages["queued"]:
                busy_at = now
            # A turn that nobody has taken by then has no instance to go to.
            has_queue = self.finishes_queues and self.drivers.kept_credentials
            return not (has_queue or any(left.values())) or now - busy_at > _TAKEN_WITHIN

        await _until(is_done, self.settings.server.drain)

    async def interrupt(self) -> None:
        """End whatever still runs, with its work kept."""
        self.begin_leaving()
        self.finishes_queues = False

        def halted() -> bool:
            for driver in self.drivers:
                driver.post(inputs.ShuttingDown())
            return not self.drivers.count

        await _until(halted, CLOSING_TIME)
        for driver in self.drivers:
            # An end that may never be committed is not told. Each caller gets the turn's id, to ask a successor.
            driver.first_status.finish()

    async def close(self) -> None:
        for driver in self.drivers:
            driver.close()
        await self.hooks.close()
        await self.tasks.close()
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            await asyncio.wait_for(self.store.leases.give_up(self.instance_id), 1)

    async def update_gauges(self) -> None:
        metrics = self.metrics
        turns = [driver.turn for driver in self.drivers]
        running = Counter(turn.request.route for turn in turns if turn.state == "running")
        stalled = Counter(turn.request.route for turn in turns if turn.stalled_since)
        # A route that a reload removed is shown for as long as it has turns.
        for gauge, counts in ((metrics.running, running), (metrics.stalled, stalled)):
            gauge.clear()
            for name in {*counts, *(route.name for route in self.settings.routes)}:
                gauge.labels(name).set(counts[name])
        metrics.store_up.set(self.health.problem is None)
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            stored = await asyncio.wait_for(self.store.leases.count_waiting(), 2)
            metrics.waiting.set(stored + sum(turn.state == "waiting" for turn in turns))
            await asyncio.wait_for(self.hooks.update_gauges(), 2)


async def _until(condition: Callable[[], bool], timeout: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(0.02)
