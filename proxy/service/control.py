"""What an owner can do to an unfinished turn, from any instance: Stop, steer and answer."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from proxy.protocol.jsonio import Json
from proxy.runtime.context import Context, new_id
from proxy.runtime.driver import FORCE_AFTER, Driver
from proxy.runtime.drivers import Drivers
from proxy.runtime.ledger import write_of
from proxy.runtime.log.readers import Readers
from proxy.runtime.log.remote_poller import RemotePoller
from proxy.service.access import Access
from proxy.service.callers import Caller, digest
from proxy.store import turns
from proxy.store.database import StoreUnavailableError
from proxy.store.turns import Write
from proxy.turn import approvals, holding, steering
from proxy.turn.errors import RequestError
from proxy.turn.failures import Failure
from proxy.turn.record import Steer, SteerAt, Turn

STOPPED = "stopped by its owner"
_OWN_END_WITHIN = 10
_RETRY_PAUSE = 0.25
_TICK = 0.05


class Control:
    def __init__(
        self, context: Context, drivers: Drivers, access: Access, readers: Readers, poller: RemotePoller
    ) -> None:
        self._context, self._drivers, self._access = context, drivers, access
        self._readers, self._poller = readers, poller

    async def stop(self, caller: Caller, turn_id: str) -> Json:
        if driver := self._drivers.get(turn_id):
            # The holder needs no store to know the owner, so its Stop works through an outage.
            await caller.require(driver.turn.owner, turns.not_found(turn_id), write=True)
        else:
            await self._access.turn(caller, turn_id, write=True, attend=False)
        return await self._context.shielded(self._stop(turn_id))

    async def steer(self, caller: Caller, turn_id: str, text: str, at: SteerAt | None, key: str | None) -> Steer:
        await self._access.turn(caller, turn_id, write=True)
        steer_id = new_id("steer")
        key, content = digest(key or steer_id)[:24], digest(f"{at} {text}")[:24]
        turn = await self._amend(turn_id, lambda turn: steering.offer(turn, steer_id, text, at, key, content))
        return steering.with_key(turn, key)

    async def withdraw(self, caller: Caller, turn_id: str, steer_id: str) -> Steer:
        await self._access.turn(caller, turn_id, write=True)
        return steering.with_id(await self._amend(turn_id, lambda turn: steering.withdraw(turn, steer_id)), steer_id)

    async def answer(self, caller: Caller, turn_id: str, ask_id: str, given: Json) -> Turn:
        await self._access.turn(caller, turn_id, write=True)
        self._context.require_staying()

        def rule(turn: Turn) -> tuple[Write | None, bool]:
            change = approvals.answer(turn, ask_id, given, time.time())
            if change.turn is turn:
                return None, False
            # A turn that waits for answers has no holder, so its log is this transaction's to append to.
            return write_of(change, turn.next_sequence, turn.entry_count)[0], change.turn.state == "running"

        turn = await self._context.shielded(self._drivers.change(turn_id, rule, caller.credential))
        self._poller.wake(turn_id)
        return turn

    async def _amend(self, turn_id: str, rule: Callable[[Turn], Turn]) -> Turn:
        turn = await self._context.store.turns.change(turn_id, lambda turn: _write_if_changed(turn, rule(turn)))
        if driver := self._drivers.get(turn_id):
            driver.nudge()
        return turn

    async def _stop(self, turn_id: str) -> Json:
        if (driver := self._drivers.get(turn_id)) and (response := await self._stop_here(driver)):
            return response
        slow_epoch = None

        def rule(turn: Turn) -> tuple[Write | None, bool]:
            write, take = _ask_to_stop(turn)
            return write, take or turn.epoch == slow_epoch

        for _ in range(3):
            turn = await self._drivers.change(turn_id, rule, None)
            if driver := self._drivers.get(turn_id):
                driver.nudge()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_OWN_END_WITHIN if driver or turn.ended else FORCE_AFTER):
                    return await self._readers.final_response(turn_id)
            slow_epoch = turn.epoch
        raise StoreUnavailableError("the Stop is recorded, but the turn's end could not be committed yet")

    async def _stop_here(self, driver: Driver) -> Json | None:
        """None if the driver let the turn go before it saw the Stop."""
        driver.halt(Failure("cancelled", STOPPED))
        # An instance that was frozen finds its timers run out and its queries failed, although the store is well and
        # may hold another end. So the wait is counted in ticks, and a failure is believed only once it has lasted.
        for _ in range(round(FORCE_AFTER / _TICK)):
            if driver.log.feed.closed or self._context.health.down_for >= FORCE_AFTER:
                break
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(driver.log.feed.wait_closed(), _TICK)
        if not driver.log.feed.closed:
            if driver.end_in_doubt:
                raise StoreUnavailableError("the agent is stopped, but the store has not yet confirmed the turn's end")
            driver.end_without_store()
            self._context.spawn(self._record_stop(driver.turn.id))
        return driver.log.feed.response

    async def _record_stop(self, turn_id: str) -> None:
        """Another instance may take the turn before this one reaches the store again, and must not go on with it."""
        with contextlib.suppress(RequestError):
            while True:
                with contextlib.suppress(StoreUnavailableError):
                    await self._drivers.change(turn_id, _ask_to_stop, None)
                    return
                await asyncio.sleep(_RETRY_PAUSE)


def _ask_to_stop(turn: Turn) -> tuple[Write | None, bool]:
    """A turn without a holder is taken, or nobody would end it."""
    return _write_if_changed(turn, holding.asked_to_stop(turn, STOPPED)), turn.holder is None


def _write_if_changed(before: Turn, after: Turn) -> Write | None:
    return None if after is before else Write(after)
