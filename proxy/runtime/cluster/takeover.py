"""Finds the turns that need a holder, and takes them."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable

from proxy.logs import logger
from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.timings import LEASE, POLL_EVERY, RENEW_EVERY, WATCH_EVERY
from proxy.store.database import StoreUnavailableError
from proxy.turn.model import inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.rules import holder_choice

_TAKERS = 4


class Takeover:
    """Takes the turns of dead instances, those handed over, and those of its own that lost their driver."""

    def __init__(self, context: Context, drivers: DriverRegistry) -> None:
        self._context = context
        self._drivers = drivers
        self._leases = context.store.leases
        self._driverless: dict[str, int] = {}
        # For each `credential_wait`, the start of the newest wait that has been looked at.
        self._looked_up_to: dict[float, float] = {}

    async def start(self) -> None:
        context = self._context
        await self._leases.enrol_holders()
        await self._take_from_the_dead()
        await self._settled()
        context.tasks.repeat(self._reconcile, RENEW_EVERY)
        context.tasks.repeat(self._take_from_the_dead, WATCH_EVERY)
        context.tasks.repeat(self._take_orphans, POLL_EVERY)
        context.tasks.repeat(self._take_handed_over, POLL_EVERY)
        context.tasks.repeat(self._take_tired_of_waiting, POLL_EVERY)
        context.tasks.repeat(self._take_forgotten, min(60, context.settings.store.keep_turns / 2))

    async def _settled(self) -> None:
        """Wait until the store has what becomes of the turns just taken. If it is down, that is reported instead."""
        for driver in self._drivers:
            while driver.run.phase == "deciding" and not (driver.log.lost or self._context.health.problem):
                await asyncio.sleep(0.01)
        self._context.settled = True

    async def _reconcile(self) -> None:
        """Compare the turns that the store gives this instance with the drivers that it has."""
        drivers = list(self._drivers)
        held = await self._leases.held_by(self._context.instance_id)
        for driver in drivers:
            if held.get(driver.log.turn_id) != driver.log.epoch:
                driver.post(inputs.Nudged())
        driverless = {
            turn_id: epoch
            for turn_id, epoch in held.items()
            if not self._drivers.get(turn_id) and (turn_id, epoch) not in self._drivers.arriving
        }
        # Seen twice, so it is no turn that was just beginning or ending.
        stranded = dict(driverless.items() & self._driverless.items())
        self._driverless = driverless
        await self._take(stranded)

    async def _take_from_the_dead(self) -> None:
        def is_staying() -> bool:
            return not self._context.leaving

        while await self._take(await self._leases.of_the_dead(), is_staying):
            pass

    async def _take_orphans(self) -> None:
        """Those of instances that are silent, and may be frozen or cut off."""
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

    async def _take_forgotten(self) -> None:
        await self._leases.enrol_holders()
        await self._take(await self._leases.waited_too_long(time.time() - self._context.settings.store.keep_turns))

    async def _take_tired_of_waiting(self) -> None:
        """Each turn is looked at once, when its time may be up. Whether it is, is for the machine to say."""
        for wait in {route.credential_wait for route in self._context.routes.known}:
            up_to = time.time() - wait
            for turn_id in await self._leases.waiting_for_credential(self._looked_up_to.get(wait, 0), up_to):
                with contextlib.suppress(RequestError):
                    await self._drivers.take_if(turn_id, holder_choice.was_refused, None)
            self._looked_up_to[wait] = up_to

    async def _take(self, epochs: dict[str, int], allowed: Callable[[], bool] = lambda: True) -> int:
        """Take each turn that is still at its epoch, and count those taken."""
        # Instances that found the same list then share it, and do not queue for the same row.
        queue = random.sample(list(epochs), len(epochs))
        taken = 0

        async def taker() -> None:
            nonlocal taken
            while queue and allowed():
                turn_id = queue.pop()
                try:
                    with contextlib.suppress(RequestError):
                        await self._drivers.take_if(turn_id, lambda turn: turn.epoch == epochs[turn.id], None)
                        taken += self._drivers.get(turn_id) is not None
                except StoreUnavailableError:
                    return
                except Exception:
                    # One turn that cannot be read must not keep the others from their end.
                    logger.exception("turn_not_taken", turn=turn_id)

        await asyncio.gather(*(taker() for _ in range(min(_TAKERS, len(queue)))))
        return taken
