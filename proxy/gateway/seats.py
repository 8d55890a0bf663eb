"""The connections that stay open on an instance: readers, sockets and relayed calls. No owner can take them all."""

import asyncio
import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator

from proxy.runtime.context import Context
from proxy.turn.model.errors import RequestError

# A reader's turn has a second connection, to its agent. So one owner gets half of the files.
_FILES_A_SEAT = 4
_LAST_WORDS = 1
_RETRY_AFTER = 5


class Seats:
    """Owns the count for each owner, and the tasks that a shutdown must cut off."""

    def __init__(self, context: Context) -> None:
        self.tasks: set[asyncio.Task[object]] = set()
        self.are_cleared = False
        self.relays = 0
        self._context = context
        self._taken: Counter[str] = Counter()
        self._sockets: Counter[str] = Counter()

    @contextlib.contextmanager
    def for_reader(self, owner: str) -> Iterator[None]:
        most = self._context.settings.limits.readers_per_owner
        task = asyncio.current_task()
        assert task is not None
        with _counted(self._taken, owner, share_of_files(_FILES_A_SEAT) if most is None else most):
            self.tasks.add(task)
            try:
                yield
            finally:
                self.tasks.discard(task)

    @contextlib.contextmanager
    def for_socket(self, owner: str) -> Iterator[None]:
        settings = self._context.settings
        if self._sockets.total() >= (limit := settings.server.max_turns):
            raise RequestError("too_many_sockets", f"This instance is at its limit of {limit} sockets (max_turns).")
        share = max(1, limit // 2) if settings.limits.readers_per_owner is None else 0
        with self.for_reader(owner), _counted(self._sockets, owner, share):
            yield

    @contextlib.contextmanager
    def for_relay(self, owner: str) -> Iterator[None]:
        with self.for_reader(owner):
            self.relays += 1
            try:
                yield
            finally:
                self.relays -= 1

    async def clear(self) -> None:
        """Readers of ended turns get a moment to finish. The others are told to resume."""
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=_LAST_WORDS)
        self.are_cleared = True
        for task in self.tasks:
            task.cancel()
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=_LAST_WORDS)


def share_of_files(parts: int) -> int:
    """0 where open files have no limit."""
    return 0 if sys.platform == "win32" else max(0, os.sysconf("SC_OPEN_MAX")) // parts


@contextlib.contextmanager
def _counted(counts: Counter[str], owner: str, most: int) -> Iterator[None]:
    """0 is no limit."""
    if most and counts[owner] >= most:
        message = f"Your open readers and sockets are at the limit of {most} (readers_per_owner). Close one."
        raise RequestError("owner_limit_reached", message, retry_after=_RETRY_AFTER)
    counts[owner] += 1
    try:
        yield
    finally:
        counts[owner] -= 1
        if not counts[owner]:
            del counts[owner]
