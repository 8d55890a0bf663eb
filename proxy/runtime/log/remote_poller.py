"""One poll for all readers of turns that this instance does not hold."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from proxy.runtime.context import Context
from proxy.runtime.timings import READER_PATIENCE
from proxy.store.database import StoreUnavailableError

_MOVING = ("held", "free")
_MOVING_INTERVAL = 0.05
_WAITING_INTERVAL = 1.0


@dataclass(slots=True, eq=False)
class _Watch:
    cursor: int
    stage: str | None
    changed: asyncio.Future[None]


class RemotePoller:
    """Owns the readers that wait for the store to have more."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._watches: dict[str, list[_Watch]] = {}
        # Turns that run elsewhere, and those that may have changed between a reader's read and its wait.
        self._urgent: set[str] = set()
        self._wake = asyncio.Event()

    def stage_of(self, turn_id: str) -> str | None:
        """The stage at which this turn's readers wait. None while they are reading."""
        watches = self._watches.get(turn_id)
        return watches[-1].stage if watches else None

    async def changed(self, turn_id: str, cursor: int, stage: str | None) -> None:
        """Wait until the turn may have events above `cursor`, or another stage."""
        watch = _Watch(cursor, stage, asyncio.get_running_loop().create_future())
        self._watches.setdefault(turn_id, []).append(watch)
        self._urgent.add(turn_id)
        self._wake.set()
        try:
            await watch.changed
        finally:
            self._watches[turn_id].remove(watch)
            if not self._watches[turn_id]:
                del self._watches[turn_id]

    def wake(self, turn_id: str) -> None:
        for watch in self._watches.get(turn_id, ()):
            if not watch.changed.done():
                watch.changed.set_result(None)

    async def run(self) -> None:
        """The pauses grow with the cost of the poll, so that many readers cannot make it a busy loop."""
        all_due = 0.0
        while True:
            if not self._urgent:
                self._wake.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), _WAITING_INTERVAL if self._watches else None)
            started = time.monotonic()
            everything = started >= all_due
            await self._poll(
                [each for each in (self._watches if everything else self._urgent) if each in self._watches]
            )
            cost = time.monotonic() - started
            if everything:
                all_due = started + min(10, max(_WAITING_INTERVAL, 100 * cost))
            await asyncio.sleep(min(1, max(_MOVING_INTERVAL, 2 * cost)))

    async def _poll(self, turn_ids: list[str]) -> None:
        self._urgent.clear()
        # A full disk can still be read, but no more will come.
        is_hopeless = self._context.health.down_for > READER_PATIENCE
        try:
            heads = await self._context.store.events.heads(turn_ids) if turn_ids else {}
        except StoreUnavailableError:
            # Each reader then meets the failure itself, and keeps its own count of how long it lasts.
            heads = {}
        for turn_id in turn_ids:
            stage, last = heads.get(turn_id, (None, None))
            for watch in self._watches.get(turn_id, ()):
                if (stage != watch.stage or (last or 0) > watch.cursor) and not watch.changed.done():
                    watch.changed.set_result(None)
                elif is_hopeless and not watch.changed.done():
                    watch.changed.set_exception(StoreUnavailableError("the store takes no writes"))
            if stage in _MOVING:
                self._urgent.add(turn_id)
