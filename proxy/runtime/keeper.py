"""An instance's chores: its lease, requests from other instances, turns without a driver, and retention."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable

import structlog

from proxy.runtime.context import Context
from proxy.runtime.drivers import Drivers
from proxy.store.database import StoreUnavailableError
from proxy.turn.errors import RequestError
from proxy.turn.failures import Failure
from proxy.turn.record import Turn

RENEW_EVERY = 3
LEASE = 10
STORE_PATIENCE = 60
MAX_BACKLOG = 512 * 2**20
_POLL_EVERY = 0.5
_UNSTORED_GRACE = 3
_TAKERS = 4

logger = structlog.get_logger()


class Keeper:
    def __init__(self, context: Context, drivers: Drivers, on_notification: Callable[[str], None]) -> None:
        self._context, self._drivers, self._on_notification = context, drivers, on_notification
        self._leases = context.store.leases
        self._driverless: dict[str, int] = {}

    async def start(self) -> None:
        context = self._context
        await self._renew()
        if not context.store.database.shared:
            # The file's lock proves that whoever held these turns is dead.
            await self._leases.enrol_holders()
            while await self._take(await self._leases.orphaned(context.instance_id, float("-inf"))):
                pass
        keep = context.settings.store
        for chore, interval in (
            (self._renew, RENEW_EVERY),
            (self._reconcile, RENEW_EVERY),
            (self._listen, RENEW_EVERY),
            (self._hear_requests, _POLL_EVERY),
            (self._take_orphans, _POLL_EVERY),
            (self._take_handed_over, _POLL_EVERY),
            (self._bound_outage, _POLL_EVERY),
            (self._drop_unstored, 1),
            (self._sweep, min(60, keep.keep_events / 2, keep.keep_turns / 2)),
        ):
            context.spawn(self._repeat(chore, interval))

    async def _repeat(self, chore: Callable[[], Awaitable[None]], interval: float) -> None:
        health = self._context.health
        is_probe = chore in (self._renew, self._hear_requests)
        while True:
            try:
                await chore()
            except StoreUnavailableError as error:
                if is_probe:
                    health.failed(chore.__name__, error)
                await asyncio.sleep(_POLL_EVERY)
                continue
            except Exception:
                logger.exception("chore_crashed", chore=chore.__name__)
            if is_probe:
                health.succeeded(chore.__name__)
            await asyncio.sleep(interval)

    async def _renew(self) -> None:
        await self._leases.renew(self._context.instance_id)

    def _wake(self, turn_id: str) -> None:
        if driver := self._drivers.get(turn_id):
            driver.nudge()
        self._on_notification(turn_id)

    async def _listen(self) -> None:
        await self._context.store.database.listen(self._wake)

    async def _hear_requests(self) -> None:
        """Stops and steers from other instances. A notification says the same sooner, but may be lost."""
        for turn_id in await self._leases.nudged(self._context.instance_id):
            self._wake(turn_id)

    async def _reconcile(self) -> None:
        """Compare the turns that the store gives this instance with the drivers that it has."""
        drivers = list(self._drivers)
        held = await self._leases.held_by(self._context.instance_id)
        for driver in drivers:
            if held.get(driver.log.turn_id) != driver.log.epoch:
                driver.nudge()
        driverless = {
            turn_id: epoch
            for turn_id, epoch in held.items()
            if not self._drivers.get(turn_id) and (turn_id, epoch) not in self._drivers.arriving
        }
        # Seen twice, so it is no turn that was just beginning or ending.
        stranded, self._driverless = dict(driverless.items() & self._driverless.items()), driverless
        await self._take(stranded)

    async def _take_orphans(self) -> None:
        context = self._context

        def may_judge() -> bool:
            # After an outage every lease looks old, so the others get a whole lease to renew theirs.
            return context.health.up_for >= LEASE and not context.leaving

        # Asked again at each turn: the list may come from a query that hung through the outage.
        while may_judge() and await self._take(await self._leases.orphaned(context.instance_id, LEASE), may_judge):
            pass

    async def _take_handed_over(self) -> None:
        context = self._context

        def has_room() -> bool:
            return self._drivers.count < context.settings.server.max_turns and not context.leaving

        while has_room() and await self._take(await self._leases.handed_over(), has_room):
            pass

    async def _take(self, epochs: dict[str, int], allowed: Callable[[], bool] = lambda: True) -> int:
        """Take each turn that is still at its epoch, and count those taken."""
        # Instances that found the same list then share it, and do not queue for the same row.
        queue = random.sample(list(epochs), len(epochs))
        taken = 0

        def wanted(turn: Turn) -> bool:
            return turn.epoch == epochs[turn.id] and allowed()

        async def taker() -> None:
            nonlocal taken
            while queue and allowed():
                turn_id = queue.pop()
                try:
                    with contextlib.suppress(RequestError):
                        await self._drivers.take_if(turn_id, wanted, None)
                        taken += self._drivers.get(turn_id) is not None
                except StoreUnavailableError:
                    return
                except Exception:
                    # One turn that cannot be read must not keep the others from their end.
                    logger.exception("turn_not_taken", turn=turn_id)

        await asyncio.gather(*(taker() for _ in range(min(_TAKERS, len(queue)))))
        return taken

    async def _bound_outage(self) -> None:
        health = self._context.health
        if not health.problem:
            return
        drivers = [each for each in self._drivers if not each.log.feed.closed]
        backlog = 0
        for size, driver in sorted(((each.log.backlog, each) for each in drivers), key=lambda pair: pair[0]):
            backlog += size
            if health.down_for > STORE_PATIENCE or backlog > MAX_BACKLOG:
                detail = f"the store was down for {health.down_for:.0f} s: {health.problem}"
                driver.halt(Failure("proxy_interrupted", detail))
                driver.end_without_store()

    async def _drop_unstored(self) -> None:
        if self._context.health.up_for >= _UNSTORED_GRACE:
            await self._context.store.retention.drop_unstored(time.time() - _UNSTORED_GRACE, _UNSTORED_GRACE)

    async def _sweep(self) -> None:
        now, keep = time.time(), self._context.settings.store
        await self._leases.enrol_holders()
        await self._context.store.retention.sweep(now - keep.keep_events, now - keep.keep_turns)
        await self._take(await self._leases.waited_too_long(now - keep.keep_turns))
