"""Commits the events of all turns together."""

import asyncio
from collections.abc import Callable

from proxy.runtime.cluster.health import StoreHealth
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.metrics import Metrics
from proxy.store.database import Database, StoreUnavailableError

DELTA_INTERVAL = 0.05
_RETRY_PAUSE = 0.25
_BATCH_BYTES = 32 * 2**20


class Flusher:
    def __init__(
        self,
        database: Database,
        health: StoreHealth,
        metrics: Metrics,
        on_lost: Callable[[TurnLog], None],
        on_refused: Callable[[TurnLog, str], None] | None = None,
    ) -> None:
        self._database = database
        self._health = health
        self._metrics = metrics
        self._on_lost = on_lost
        self._on_refused = on_refused or (lambda log, reason: on_lost(log))
        self._due: set[TurnLog] = set()
        self._deltas: set[TurnLog] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()

    def note(self, log: TurnLog, urgent: bool) -> None:
        if urgent:
            self._due.add(log)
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
        self._due |= self._deltas
        self._deltas.clear()
        self._wake.set()

    async def _flush(self) -> None:
        taken, size = [], 0
        while self._due and size < _BATCH_BYTES:
            log = self._due.pop()
            try:
                batch = log.batch()
            except Exception as error:
                self._on_refused(log, repr(error))
                continue
            if (batch.chunk or batch.entries) and not log.lost:
                taken.append((log, batch))
                size += len(batch.chunk.frames) if batch.chunk else 0
        if self._due:
            self._wake.set()
        try:
            refusals = {}
            if taken:
                with self._metrics.store_seconds.labels("flush").time():
                    refusals = await self._database.append([batch for _, batch in taken])
        except StoreUnavailableError as error:
            self._health.failed("flush", error)
            for log, _ in taken:
                self.note(log, True)
            await asyncio.sleep(_RETRY_PAUSE)
            return
        self._health.succeeded("flush")
        for log, batch in taken:
            refusal = refusals.get((batch.turn_id, batch.epoch))
            if refusal is None:
                log.confirm(batch)
            elif refusal == "locked":
                self.note(log, False)
            else:
                self._on_lost(log)
