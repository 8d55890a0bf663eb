"""One receiver's share of the outbox, on its way out."""

import asyncio
import contextlib
import random

from proxy.logs import logger
from proxy.runtime.context import Context
from proxy.runtime.hooks.receivers import ANSWER_TIMEOUT, NotTakenError, Receiver
from proxy.store.database import StoreUnavailableError
from proxy.store.outbox import Hook
from proxy.store.retry import until_available

AT_ONCE = 16
LONGEST_DELAY = 600
# A hook whose sender died is due again after this long.
CLAIM_FOR = ANSWER_TIMEOUT + 5
# Nothing wakes this instance for a hook that another one left behind.
_LOOK_EVERY = 2
# A failed attempt keeps its place this long, so that a backlog does not spin against a receiver that is down.
_REST = 0.25


def delay_after(failures: int, retry_after: float = 0) -> float:
    return min(LONGEST_DELAY, max(retry_after, random.uniform(0.8, 1.2) * 2.0 ** min(failures - 1, 16)))


class Lane:
    """Owns the attempts under way to one receiver, so that a slow one holds up no other."""

    def __init__(self, context: Context, receiver: Receiver) -> None:
        # None while the settings do not name it.
        self.receiver: Receiver | None = receiver
        self._context = context
        self._name = receiver.name
        self._outbox = context.store.outbox
        self._woken = asyncio.Event()
        self._idle = asyncio.Event()
        self._attempts: set[asyncio.Task[None]] = set()
        self._unsettled: dict[str, Hook] = {}
        self._is_closing = False
        metrics = context.metrics
        for metric in (metrics.hooks_sent, metrics.hooks_failed, metrics.hooks_dropped, metrics.hooks_waiting):
            metric.labels(self._name)

    def wake(self) -> None:
        self._idle.clear()
        self._woken.set()

    async def send_due(self) -> None:
        """Start what is due, and wait until more may be."""
        self._woken.clear()
        receiver = self.receiver
        due_in = None
        if receiver and (room := AT_ONCE - len(self._attempts)):
            for hook in await self._outbox.claim(self._name, room, CLAIM_FOR):
                self._start(receiver, hook)
            if len(self._attempts) < AT_ONCE:
                due_in = await self._outbox.next_due_in(self._name)
        if not (self._attempts or self._woken.is_set()):
            self._idle.set()
        with contextlib.suppress(TimeoutError):
            # A hook that is due and was not given to this lane is being claimed by another instance.
            async with asyncio.timeout(_LOOK_EVERY if due_in is None else min(max(due_in, 0.01), _LOOK_EVERY)):
                await self._woken.wait()

    async def close(self, patience: float) -> None:
        """Send what can be sent soon, and hand the rest back for whoever comes next."""
        self._is_closing = True
        self.wake()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), patience)
        self.receiver = None
        unsettled = list(self._unsettled.values())
        for attempt in self._attempts:
            attempt.cancel()
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            async with asyncio.timeout(patience):
                for hook in unsettled:
                    await self._outbox.reschedule(hook, 0)

    def _start(self, receiver: Receiver, hook: Hook) -> None:
        def finished(attempt: asyncio.Task[None]) -> None:
            if len(self._attempts) == AT_ONCE or self._is_closing:
                self.wake()
            self._attempts.remove(attempt)
            self._unsettled.pop(hook.id, None)

        self._unsettled[hook.id] = hook
        attempt = self._context.tasks.spawn(self._attempt(receiver, hook))
        self._attempts.add(attempt)
        attempt.add_done_callback(finished)

    async def _attempt(self, receiver: Receiver, hook: Hook) -> None:
        # If the store does not hear how it went, the claim runs out and the hook is sent again.
        with contextlib.suppress(StoreUnavailableError):
            try:
                await receiver.post(self._context.client, hook)
            except NotTakenError as error:
                await (self._give_up(hook) if error.is_gone else self._put_off(hook, error))
            else:
                self._context.metrics.hooks_sent.labels(self._name).inc()
                await until_available(lambda: self._outbox.mark_sent(hook), CLAIM_FOR)

    async def _give_up(self, hook: Hook) -> None:
        await self._outbox.mark_sent(hook)
        self._context.metrics.hooks_dropped.labels(self._name).inc()
        logger.error("hooks_dropped", receiver=self._name, count=1, cause="HTTP 410")

    async def _put_off(self, hook: Hook, error: NotTakenError) -> None:
        failures = hook.attempts + 1
        delay = delay_after(failures, error.retry_after)
        self._context.metrics.hooks_failed.labels(self._name).inc()
        logger.warning(
            "hook_failed", receiver=self._name, hook=hook.id, cause=str(error), attempt=failures, delay=round(delay, 1)
        )
        await self._outbox.reschedule(hook, delay)
        self._unsettled.pop(hook.id, None)
        self.wake()
        await asyncio.sleep(_REST)
