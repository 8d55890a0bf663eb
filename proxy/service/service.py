"""One instance's runtime, put together: what the web layer calls, and how it starts and leaves."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable

from proxy.runtime.cluster.presence import Presence
from proxy.runtime.context import Context
from proxy.runtime.drivers import Drivers
from proxy.runtime.keeper import Keeper
from proxy.runtime.log.readers import Readers
from proxy.runtime.log.remote_poller import RemotePoller
from proxy.service.access import Access
from proxy.service.control import Control
from proxy.service.conversations import Conversations
from proxy.service.responses import Responses
from proxy.service.start import Starter
from proxy.store.database import StoreUnavailableError
from proxy.turn.failures import Failure

_CLOSING_TIME = 3


class Service:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.drivers = drivers = Drivers(context)
        self._poller = poller = RemotePoller(context)
        drivers.observers.append(poller.wake)
        self.presence = Presence(context, drivers)
        self.access = Access(context, drivers, self.presence)
        self.readers = Readers(context, drivers, poller)
        self.starter = Starter(context, drivers, self.access, self.presence)
        self.control = Control(context, drivers, self.access, self.readers, poller)
        self.responses = Responses(context, drivers, self.access)
        self.conversations = Conversations(context, self.access)
        self._keeper = Keeper(context, drivers, poller.wake)

    async def start(self) -> None:
        for chore in (self.drivers.flusher.run, self._poller.run, self.presence.run):
            self.context.spawn(chore())
        await self._keeper.start()

    async def drain(self, still_busy: Callable[[], bool]) -> None:
        """Take no new turns, and wait for the running ones to end or move, and for their readers."""
        self.context.leaving = True
        for driver in self.drivers:
            driver.wake_up()
        # A turn at these stages may not move for days, so its readers are not waited for.
        parked = ("answers", "credential", *(() if self.context.store.database.shared else ("free",)))

        def is_done() -> bool:
            if self.drivers.count or still_busy():
                return False
            return all(self._poller.stage_of(turn_id) in parked for turn_id in self.presence.followed)

        await _until(is_done, self.context.settings.server.drain)

    async def interrupt(self) -> None:
        """End whatever still runs, with its work kept."""
        self.context.leaving = True
        interrupted = Failure("proxy_interrupted", "the instance was shut down before the turn's end")

        def halted() -> bool:
            for driver in self.drivers:
                driver.halt(interrupted)
            return not self.drivers.count

        await _until(halted, _CLOSING_TIME)
        for driver in self.drivers:
            # An end that may never be committed is not told. Each caller gets the turn's id, to ask a successor.
            driver.opening.finish()

    async def close(self) -> None:
        context = self.context
        while context.tasks:
            for task in context.tasks:
                task.cancel()
            await asyncio.wait(context.tasks)
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            await asyncio.wait_for(context.store.leases.give_up(context.instance_id), 1)

    async def update_gauges(self) -> None:
        context, metrics = self.context, self.context.metrics
        turns = [driver.turn for driver in self.drivers]
        running = Counter(turn.request.route for turn in turns if turn.state == "running")
        stalled = Counter(turn.request.route for turn in turns if turn.stalled_since)
        for route in context.settings.routes:
            metrics.running.labels(route.name).set(running[route.name])
            metrics.stalled.labels(route.name).set(stalled[route.name])
        metrics.store_up.set(context.health.problem is None)
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            stored = await asyncio.wait_for(context.store.leases.count_waiting(), 2)
            metrics.waiting.set(stored + sum(turn.state == "waiting" for turn in turns))


async def _until(condition: Callable[[], bool], timeout: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(0.02)
