"""Work that belongs to the instance and not to a request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from proxy.logs import logger
from proxy.runtime.timings import POLL_EVERY
from proxy.store.database import StoreUnavailableError

T = TypeVar("T")

# A chore that crashes this often, never this long apart, is not mended by starting it again.
_CRASHES = 3
_CRASHES_APART = 10
# Up to these sizes, work costs less than handing it to a thread.
MANY_ITEMS = 500
MANY_BYTES = 2**20


async def off_loop(is_large: bool, work: Callable[[], T]) -> T:
    """Work that grows with a turn runs on a thread, so that other turns go on. It may change nothing that is shared."""
    return await asyncio.to_thread(work) if is_large else work()


class Tasks:
    """Owns every background task: none dies unseen, and shutdown cancels them all."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        # For each chore, its crashes in a row and the time of the last.
        self._crashes: dict[str, tuple[int, float]] = {}

    @property
    def problem(self) -> str | None:
        """Why the instance cannot do its work, if a chore keeps crashing."""
        broken = (name for name in self._crashes if self._recent_crashes(name) >= _CRASHES)
        return next((f"its task {name} keeps crashing" for name in broken), None)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._start(work)
        task.add_done_callback(_log_crash)
        return task

    async def shielded(self, work: Coroutine[Any, Any, T]) -> T:
        """Finish the work even if the client that asked for it leaves."""
        return await asyncio.shield(self.start(work))

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For work whose result or refusal nobody may be left to hear."""
        task = self._start(work)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    def repeat(self, chore: Callable[[], Awaitable[object]], interval: float = 0) -> None:
        """Run a chore again and again, whatever it raises. One that never returns is thereby restarted."""
        self._start(self._supervise(chore, interval))

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def _supervise(self, chore: Callable[[], Awaitable[object]], interval: float) -> None:
        name = chore.__qualname__
        while True:
            pause = interval
            try:
                await chore()
            except StoreUnavailableError:
                pause = POLL_EVERY
            except Exception:
                logger.exception("chore_crashed", chore=name)
                self._crashes[name] = (self._recent_crashes(name) + 1, time.monotonic())
                pause = max(interval, POLL_EVERY)
            await asyncio.sleep(pause)

    def _recent_crashes(self, name: str) -> int:
        count, last = self._crashes.get(name, (0, 0))
        return count if time.monotonic() - last < _CRASHES_APART else 0


def _log_crash(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("task_crashed", exc_info=error)
