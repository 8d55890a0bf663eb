"""What an owner can do to an unfinished turn, from any instance: Stop, steer and answer."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from proxy.gateway import access
from proxy.gateway.callers import Caller, digest
from proxy.logs import logger
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import new_id
from proxy.runtime.driver.record_writer import write_of
from proxy.runtime.instance import Instance
from proxy.store import turns
from proxy.store.database import StoreUnavailableError
from proxy.store.retry import until_available
from proxy.store.turns import Write
from proxy.turn.model import inputs
from proxy.turn.model.record import Steer, SteerAt, Turn
from proxy.turn.rules import approvals, holder_choice, retries, steering
from proxy.turn.rules.holder_choice import FORCE_AFTER
from proxy.upstream.headers import Credential

_CONFIRM_WITHIN = 5
_OWN_END_WITHIN = 10


async def stop(instance: Instance, caller: Caller, turn: Turn) -> Json:
    turn_id = turn.id
    driver = instance.drivers.get(turn_id)
    if await caller.require_may_stop(turn.owner, turns.not_found(turn_id)):
        # The agent's cancel may need the credential, if the turn has none or an old one.
        stop = inputs.StopRequested("stopped by its owner", turn.shown_owner)
        credential: Credential | None = caller.credential
        if driver:
            driver.offer(caller.credential)
    else:
        stop = inputs.StopRequested("stopped by an operator", await caller.shown_name())
        credential = None
    instance.drivers.post(turn_id, stop)
    stopping = instance.drivers.stopping
    if turn_id not in stopping:
        # It outlasts its caller, and any outage.
        stopping[turn_id] = instance.tasks.start(_stop(instance, turn_id, stop, credential))
    patience = FORCE_AFTER if instance.health.problem else _CONFIRM_WITHIN
    try:
        return await asyncio.wait_for(asyncio.shield(stopping[turn_id]), patience)
    except TimeoutError:
        raise StoreUnavailableError("the Stop is not confirmed, because the turn's end is not stored yet") from None


async def steer(
    instance: Instance, caller: Caller, turn_id: str, text: str, at: SteerAt | None, key: str | None, is_retry: bool
) -> Steer:
    await access.turn(instance, caller, turn_id, write=True)
    steer_id = new_id("steer")
    own_key = digest(key or steer_id)[:24]
    content = digest(f"{at} {text}")[:24]

    def rule(turn: Turn) -> Turn:
        if is_retry and not key and retries.repeats_steer(turn, content, time.time()):
            return turn
        return steering.offer(turn, steer_id, text, at, own_key, content, time.time())

    return steering.with_key(await _amend(instance, turn_id, rule), own_key)


async def withdraw(instance: Instance, caller: Caller, turn_id: str, steer_id: str) -> Steer:
    await access.turn(instance, caller, turn_id, write=True)
    return steering.with_id(await _amend(instance, turn_id, lambda turn: steering.withdraw(turn, steer_id)), steer_id)


async def answer(instance: Instance, caller: Caller, turn_id: str, request_id: str, given: Json) -> Turn:
    await access.turn(instance, caller, turn_id, write=True)
    instance.require_staying()

    def rule(turn: Turn) -> tuple[Write | None, bool]:
        change = approvals.answer(turn, request_id, given, time.time())
        if change.turn is turn:
            return None, False
        # A turn that waits for answers has no holder, so its log is this transaction's to append to.
        return write_of(change, turn.next_sequence, turn.entry_count)[0], change.turn.state == "running"

    turn = await instance.tasks.shielded(instance.drivers.change(turn_id, rule, caller.credential))
    instance.poller.wake(turn_id)
    return turn


async def _amend(instance: Instance, turn_id: str, rule: Callable[[Turn], Turn]) -> Turn:
    def under_lock(before: Turn) -> Write | None:
        after = rule(before)
        return None if after is before else Write(after)

    turn = await instance.store.turns.change(turn_id, under_lock)
    instance.drivers.post(turn_id, inputs.Nudged())
    return turn


async def _stop(instance: Instance, turn_id: str, stop: inputs.StopRequested, credential: Credential | None) -> Json:
    async def record(slow_epoch: int | None = None) -> Turn:
        def rule(turn: Turn) -> tuple[Write | None, bool]:
            asked = holder_choice.asked_to_stop(turn, stop.cause, stop.by)
            # Nobody would end a turn that has no holder.
            return None if asked is turn else Write(asked), turn.holder is None or turn.epoch == slow_epoch

        turn = await instance.drivers.change(turn_id, rule, credential)
        instance.drivers.post(turn_id, inputs.Nudged())
        return turn

    try:
        if driver := instance.drivers.get(turn_id):
            await driver.log.feed.wait_closed()
            if driver.log.feed.response:
                return driver.log.feed.response
        turn = await until_available(record)
    except asyncio.CancelledError:
        logger.error("stop_not_stored", turn=turn_id)
        raise
    finally:
        del instance.drivers.stopping[turn_id]
    # A holder that does not end the turn in time loses it in the next round.
    for _ in range(3):
        patience = _OWN_END_WITHIN if instance.drivers.get(turn_id) or turn.ended else FORCE_AFTER
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(instance.readers.final_response(turn_id), patience)
        turn = await record(turn.epoch)
    raise TimeoutError
