"""What the simulator saw of each task, and the holds that tests wait on."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

from aiohttp import web
from cachetools import LRUCache

from proxy.simulator.wire import Json

_BUDGET_BYTES = 128 * 2**20
_EMPTY_RECORD_BYTES = 4096
_REQUESTS_KEPT = 2000


class TaskRecord:
    """Its public attributes are its report."""

    def __init__(self) -> None:
        self.requests = 0
        self.accepted = 0
        self.refusals: deque[str] = deque(maxlen=_REQUESTS_KEPT)
        self.tool_runs: Counter[str] = Counter()
        self.said = 0  # characters of finished messages, not counting white space
        self.runs = 0
        self.running = 0
        self.cancels = 0
        self.cursors: deque[int | None] = deque(maxlen=_REQUESTS_KEPT)
        self.finished = False
        self.closed_at: float | None = None
        self.user_messages: list[str] = []
        self.users: deque[str | None] = deque(maxlen=_REQUESTS_KEPT)
        self.tokens: deque[str | None] = deque(maxlen=_REQUESTS_KEPT)
        self.statuses: deque[int] = deque(maxlen=_REQUESTS_KEPT)
        self._connections: dict[int, web.Request] = {}
        self._happened: set[str] = set()
        self._holds: list[str] = []
        self._changed = asyncio.Event()

    @property
    def holding(self) -> str | None:
        return self._holds[0] if self._holds else None

    def note_request(self, user: str | None, token: str | None, status: int) -> None:
        self.requests += 1
        self.users.append(user)
        self.tokens.append(token)
        self.statuses.append(status)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def wait_until(self, condition: Callable[["TaskRecord"], bool]) -> None:
        while not condition(self):
            await self._changed.wait()

    @contextlib.contextmanager
    def connection(self, request: web.Request) -> Iterator[None]:
        self._connections[id(request)] = request
        try:
            yield
        except (asyncio.CancelledError, ConnectionError) as error:
            self.closed_at = time.time()
            if not isinstance(error, ConnectionError):
                raise
        finally:
            del self._connections[id(request)]
            self.notify()

    def cut_connections(self) -> int:
        transports = [request.transport for request in self._connections.values() if request.transport is not None]
        for transport in transports:
            transport.close()
        return len(transports)

    def first_time(self, happening: str) -> bool:
        is_new = happening not in self._happened
        self._happened.add(happening)
        return is_new

    async def hold(self, point: str) -> None:
        self._holds.append(point)
        self.notify()
        try:
            await self.wait_until(lambda _: point not in self._holds)
        finally:
            if point in self._holds:
                self._holds.remove(point)

    def release(self) -> list[str]:
        """Holds are cleared here and not by their streams, so that the next wait cannot see an old one."""
        released = self._holds
        self._holds = []
        self.notify()
        return released

    def report(self) -> Json:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        lists = {name: list(value) for name, value in public.items() if isinstance(value, deque)}
        return public | lists | {"open_connections": len(self._connections), "holding": self.holding}

    def size(self) -> int:
        size = _EMPTY_RECORD_BYTES + sum(map(len, self.user_messages)) + 100 * (len(self.tool_runs) + self.requests)
        return min(size, _BUDGET_BYTES)


class TaskRecords(LRUCache[str, TaskRecord]):
    """By task. Looking one up opens it, since a test may wait for a task that has had no request yet."""

    def __init__(self) -> None:
        super().__init__(_BUDGET_BYTES, TaskRecord.size)

    def __missing__(self, key: str) -> TaskRecord:
        self[key] = TaskRecord()
        return self[key]
