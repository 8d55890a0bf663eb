"""Work that goes on when its client leaves, and the log that clients read it from."""

import asyncio

from aiohttp import web
from cachetools import LRUCache

from proxy.simulator.admission import Segment
from proxy.simulator.dialects import Dialect
from proxy.simulator.player import Player
from proxy.simulator.script import Script
from proxy.simulator.wire import Json, Missing, Refusal, event_stream, named_frame

_BUDGET_BYTES = 256 * 2**20
_MOST_RUNNING = 10_000


class Run(Player):
    """Owns one response's task and its log. An event's place in the log is its sequence number."""

    def __init__(self, segment: Segment, dialect: Dialect) -> None:
        super().__init__(segment, dialect)
        self.record = segment.record
        self.id: str = dialect.response["id"]
        self.log: list[bytes] = []
        self.size = 0
        self.task: asyncio.Task[None] | None = None
        self._cuts: set[int] = set()  # places in the log at which the first reader to get there is cut off
        self._changed = asyncio.Event()

    @property
    def running(self) -> bool:
        return bool(self.dialect.response["status"] == "in_progress")

    def end_as(self, status: str) -> None:
        """End the work early. Readers get what the log holds, and no last event."""
        if self.running and self.task is not None:
            self.dialect.response["status"] = status
            self.task.cancel()
            self._notify()

    def cancel(self) -> str:
        """Gives the status that the run is left with."""
        self.record.cancels += 1
        self.record.notify()
        self.end_as("cancelled")
        return str(self.dialect.response["status"])

    async def serve(self, request: web.Request, start: int = 0, copies: int = 1) -> web.StreamResponse:
        """Stream the log from `start` until the run ends or the reader is cut off."""
        stream = event_stream()
        with self.record.connection(request):
            if not await self._send_log(request, stream, start, copies) and request.transport is not None:
                request.transport.close()
        return stream

    async def _send_log(self, request: web.Request, stream: web.StreamResponse, start: int, copies: int) -> bool:
        place = start
        every = self.segment.options.cut_every
        while True:
            if place in self._cuts:
                self._cuts.remove(place)
                return False
            if self.log and not stream.prepared:
                await stream.prepare(request)
            elif place < len(self.log):
                if place - start == every:
                    return False
                await stream.write(self.log[place] * copies)
                place += 1
            elif self.running:
                await self._changed.wait()
            else:
                return True

    async def write(self, events: list[Json]) -> None:
        frames = [named_frame(event) for event in events]
        self.log += frames
        self.size += sum(map(len, frames))
        self._notify()
        if self.size > _BUDGET_BYTES:
            self.end_as("failed")

    def cut(self) -> None:
        self._cuts.add(len(self.log))
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()


class Runs:
    """Owns every run. Those that have ended are forgotten, least recently used first."""

    def __init__(self) -> None:
        self._running: dict[str, Run] = {}
        self._ended = LRUCache[str, Run](_BUDGET_BYTES, lambda run: min(run.size, _BUDGET_BYTES))

    def start(self, run: Run) -> None:
        """Play the run's script from its beginning, in place of any earlier attempt."""
        if len(self._running) >= _MOST_RUNNING:
            raise Refusal("Too many responses are in progress.", 429, "REQUEST_LIMIT_EXCEEDED")
        if run.task is not None:
            run.task.cancel()
        self._running[run.id] = run
        run.record.running += 1
        run.task = asyncio.create_task(Script(run, detached=True).play())
        run.task.add_done_callback(lambda task: self._note_end(run, task))

    def find(self, response_id: str, user: str | None) -> Run:
        run = self._running.get(response_id) or self._ended.get(response_id)
        if run is None or run.segment.user != user:
            raise no_such_response(response_id)
        return run

    async def cancel_all(self, app: web.Application) -> None:
        for run in list(self._running.values()):
            run.end_as("cancelled")

    def _note_end(self, run: Run, task: asyncio.Task[None]) -> None:
        run.record.running -= 1
        run.record.notify()
        if task is run.task:
            del self._running[run.id]
            self._ended[run.id] = run


def no_such_response(response_id: str) -> Refusal:
    return Missing(f"No response has the id '{response_id}'.")
