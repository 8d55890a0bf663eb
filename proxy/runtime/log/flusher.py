"""Commits the events of all turns together."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from proxy.logs import logger
from proxy.runtime.context import Context
from proxy.runtime.log.turn_log import TurnLog
from proxy.store.database import Batch, DataRefusedError, StoreUnavailableError
from proxy.turn.model import inputs

DELTA_INTERVAL = 0.05
_RETRY_PAUSE = 0.25
_FLUSH_BYTES = 4 * 2**20

_Taken = list[tuple[TurnLog, Batch]]


class Flusher:
    """Owns the queue of logs that have something to commit. Data that is refused costs only its own turn."""

    def __init__(self, context: Context, give_up: Callable[[TurnLog, inputs.Input], None]) -> None:
        self._context = context
        self._give_up = give_up
        # In the order in which they fell due, so that large turns cannot keep a small one waiting.
        self._due: OrderedDict[TurnLog, None] = OrderedDict()
        self._deltas: set[TurnLog] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()

    def note(self, log: TurnLog, urgent: bool) -> None:
        if urgent:
            self._due[log] = None
            self._wake.set()
        else:
            self._deltas.add(log)
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(DELTA_INTERVAL, self._deltas_due)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            await self._flush()

    def _deltas_due(self) -> None:
        self._timer = None
        self._due.update(dict.fromkeys(self._deltas))
        self._deltas.clear()
        self._wake.set()

    async def _flush(self) -> None:
        taken = self._take_due()
        try:
            with self._context.health.probing("flush"):
                await self._commit(taken)
        except StoreUnavailableError:
            for log, _ in taken:
                self.note(log, True)
            await asyncio.sleep(_RETRY_PAUSE)

    def _take_due(self) -> _Taken:
        taken = []
        size = 0
        while self._due and size < _FLUSH_BYTES:
            log, _ = self._due.popitem(last=False)
            try:
                batch = log.batch()
            except Exception as error:
                self._refuse(log, error)
                continue
            if (batch.chunk or batch.entries) and not log.lost:
                taken.append((log, batch))
                size += len(batch.chunk.frames) if batch.chunk else 0
        if self._due:
            self._wake.set()
        return taken

    async def _commit(self, taken: _Taken) -> None:
        if not taken:
            return
        try:
            with self._context.metrics.store_seconds.labels("flush").time():
                refusals = await self._context.store.database.append([batch for _, batch in taken])
        except StoreUnavailableError:
            raise
        except Exception as error:
            if len(taken) == 1:
                self._refuse(taken[0][0], error)
            else:
                # Halving finds the turn whose data it was, and commits the others on the way.
                await self._commit(taken[: len(taken) // 2])
                await self._commit(taken[len(taken) // 2 :])
            return
        for log, batch in taken:
            refusal = refusals.get((batch.turn_id, batch.epoch)) if refusals else None
            if refusal is None:
                log.confirm(batch)
            elif refusal == "locked":
                self.note(log, False)
            else:
                self._give_up(log, inputs.Lost())

    def _refuse(self, log: TurnLog, error: Exception) -> None:
        is_expected = isinstance(error, DataRefusedError)
        reason = str(error) if is_expected else type(error).__name__
        logger.error("data_refused", turn=log.turn_id, cause=reason, exc_info=None if is_expected else error)
        if not log.lost:
            self._give_up(log, inputs.DataRefused(reason))
