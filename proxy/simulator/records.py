"""What the simulator saw of each task, and the holds that tests wait on."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

from aiohttp import web

from proxy.simulator.bounded import BoundedMap
from proxy.simulator.wire import Json

_BUDGET_BYTES = 128 * 2**20
_EMPTY_RECORD_BYTES = 4096
_REQUESTS_KEPT = 2000


class TaskRecord:
    def __init__(self, key: str) -> None:
        self.key = key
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
        self._callers: deque[tuple[str | None, str | None, int]] = deque(maxlen=_REQUESTS_KEPT)
        self._connections: dict[int, web.Request] = {}
        self._happened: set[str] = set()
        self._holds: list[str] = []
        self._changed = asyncio.Event()

    @property
    def holding(self) -> str | None:
        return self._holds[0] if self._holds else None

    def note_request(self, user: str | None, token: str | None, status: int) -> None:
        self.requests += 1
        self._callers.append((user, token, status))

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
        except asyncio.CancelledError:
            self.closed_at = time.time()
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
        return {
            "requests": self.requests,
            "accepted": self.accepted,
            "refusals": list(self.refusals),
            "tool_runs": dict(self.tool_runs),
            "said": self.said,
            "runs": self.runs,
            "running": self.running,
            "cancels": self.cancels,
            "cursors": list(self.cursors),
            "open_connections": len(self._connections),
            "holding": self.holding,
            "finished": self.finished,
            "closed_at": self.closed_at,
            "user_messages": self.user_messages,
            "users": [user for user, _, _ in self._callers],
            "tokens": [token for _, token, _ in self._callers],
            "statuses": [status for _, _, status in self._callers],
        }


class TaskRecords:
    def __init__(self) -> None:
        self._records: BoundedMap[TaskRecord] = BoundedMap(_BUDGET_BYTES)

    def find(self, key: str) -> TaskRecord | None:
        """The record of a task that has had a request."""
        record = self._records.get(key)
        return record if record is not None and record.requests else None

    def open(self, key: str) -> TaskRecord:
        record = self._records.get(key)
        if record is None:
            record = TaskRecord(key)
            self._records.put(key, record, _EMPTY_RECORD_BYTES)
        return record

    def note_accepted(self, record: TaskRecord, user_messages: list[str]) -> None:
        record.accepted += 1
        record.finished = False
        record.user_messages = user_messages
        size = _EMPTY_RECORD_BYTES + sum(map(len, user_messages)) + 100 * (len(record.tool_runs) + record.requests)
        self._records.put(record.key, record, size)

    def cut_connections(self) -> int:
        return sum(record.cut_connections() for _, record in self._records.items())

    def report(self) -> Json:
        return {key: record.report() for key, record in self._records.items() if record.requests}
