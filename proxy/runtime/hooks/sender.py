"""Empties the outbox."""

import asyncio
from collections.abc import Sequence

from proxy.logs import logger
from proxy.runtime.context import Context
from proxy.runtime.hooks.lane import Lane
from proxy.runtime.hooks.receivers import Receiver
from proxy.runtime.observers import Message
from proxy.turn.model import inputs
from proxy.turn.model.run import Run

GIVE_UP_AFTER = 86400
MAX_BACKLOG = 100_000
_TRIM_EVERY = 60
_CLOSING_TIME = 1


class HookSender:
    """Owns a lane for each receiver, and keeps every backlog within its bounds."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._metrics = context.metrics
        self._lanes: dict[str, Lane] = {}

    def start(self, receivers: Sequence[Receiver]) -> None:
        self._context.observers.append(self._observe)
        self._context.tasks.repeat(self._trim, _TRIM_EVERY)
        self.send_to(receivers)

    def send_to(self, receivers: Sequence[Receiver]) -> None:
        """The hooks of a receiver that is left out stay in the store: another instance may still name it."""
        named = {receiver.name: receiver for receiver in receivers}
        for name in named.keys() - self._lanes.keys():
            lane = self._lanes[name] = Lane(self._context, named[name])
            self._context.tasks.repeat(lane.send_due)
        for name, lane in self._lanes.items():
            lane.receiver = named.get(name)
            lane.wake()

    async def close(self) -> None:
        """A shutdown ends turns too, and their hooks should not have to wait for the next start."""
        await asyncio.gather(*(lane.close(_CLOSING_TIME) for lane in self._lanes.values()))

    async def update_gauges(self) -> None:
        counts = await self._context.store.outbox.count_waiting()
        self._metrics.hooks_waiting.clear()
        for name in {*counts, *(name for name, lane in self._lanes.items() if lane.receiver)}:
            self._metrics.hooks_waiting.labels(name).set(counts.get(name, 0))

    def _observe(self, run: Run, message: Message) -> None:
        if isinstance(message, inputs.Committed) and message.change.news:
            for lane in self._lanes.values():
                lane.wake()

    async def _trim(self) -> None:
        for receiver, count in (await self._context.store.outbox.drop(GIVE_UP_AFTER, MAX_BACKLOG)).items():
            self._metrics.hooks_dropped.labels(receiver).inc(count)
            logger.error("hooks_dropped", receiver=receiver, count=count)
