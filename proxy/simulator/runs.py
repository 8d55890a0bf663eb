"""Work that goes on when its client leaves, and the log that clients read it from."""

import asyncio
import time

from aiohttp import web

from proxy.simulator.actions import Fail
from proxy.simulator.admission import Segment
from proxy.simulator.bounded import BoundedMap
from proxy.simulator.checkpoints import Checkpoints
from proxy.simulator.dialects import Dialect
from proxy.simulator.player import Player
from proxy.simulator.records import TaskRecord
from proxy.simulator.script import Script
from proxy.simulator.wire import Json, Refusal, event_stream, named_frame

_BUDGET_BYTES = 256 * 2**20
_MOST_RUNNING = 10_000


class Run:
    """Owns one response's task and its log. An event's place in the log is its sequence number."""

    def __init__(self, segment: Segment, record: TaskRecord, user: str | None, dialect: Dialect) -> None:
        self.segment = segment
        self.record = record
        self.user = user
        self.dialect = dialect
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

    async def serve(self, request: web.Request, start: int = 0, copies: int = 1) -> web.StreamResponse:
        """Stream the log from `start` until the run ends or the reader is cut off."""
        stream = event_stream()
        with self.record.connection(request):
            try:
                if not await self._send_log(request, stream, start, copies) and request.transport is not None:
                    request.transport.close()
            except ConnectionError:
                self.record.closed_at = time.time()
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

    async def open(self) -> None:
        pass

    async def write(self, events: list[Json]) -> None:
        frames = [named_frame(event) for event in events]
        self.log += frames
        self.size += sum(map(len, frames))
        self._notify()
        if self.size > _BUDGET_BYTES:
            self.end_as("failed")

    async def close(self) -> None:
        pass

    def cut(self) -> None:
        self._cuts.add(len(self.log))
        self._notify()

    def before_item(self) -> None:
        pass

    def before_failure(self, failure: Fail) -> None:
        pass

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()


class Runs:
    """Owns every run. Those that have ended are forgotten, least recently used first."""

    def __init__(self, pace: float, checkpoints: Checkpoints) -> None:
        self._pace = pace
        self._checkpoints = checkpoints
        self._running: dict[str, Run] = {}
        self._ended: BoundedMap[Run] = BoundedMap(_BUDGET_BYTES)

    def start(self, run: Run) -> None:
        """Play the run's script from its beginning, in place of any earlier attempt."""
        if len(self._running) >= _MOST_RUNNING:
            raise Refusal("Too many responses are in progress.", 429, "REQUEST_LIMIT_EXCEEDED")
        if run.task is not None:
            run.task.cancel()
        segment = run.segment
        script = Script(segment.scenario, segment.options, segment.task, self._pace, segment.long_task, detached=True)
        player = Player(segment, run.record, self._checkpoints, run.dialect, run)
        self._running[run.id] = run
        run.record.running += 1
        run.task = asyncio.create_task(player.play(script.actions()))
        run.task.add_done_callback(lambda task: self._note_end(run, task))

    def find(self, response_id: str, user: str | None) -> Run:
        run = self._running.get(response_id) or self._ended.get(response_id)
        if run is None or run.user != user:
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
            self._ended.put(run.id, run, run.size)


def no_such_response(response_id: str) -> Refusal:
    return Refusal(f"No response has the id '{response_id}'.", 404, "RESOURCE_DOES_NOT_EXIST")
