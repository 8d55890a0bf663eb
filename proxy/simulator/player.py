"""Plays a segment's script, in a dialect, to an outlet."""

import asyncio
from collections.abc import Iterator
from typing import Protocol

from proxy.simulator.actions import (
    Action,
    DropConnection,
    Fail,
    FinishTask,
    HoldPoint,
    Pause,
    Send,
    SendCheckpoint,
    SendItem,
)
from proxy.simulator.admission import Segment
from proxy.simulator.checkpoints import Checkpoints
from proxy.simulator.dialects import Dialect
from proxy.simulator.history import text_of
from proxy.simulator.records import TaskRecord
from proxy.simulator.wire import Json

_RATE_LIMITED_FOLLOW_UPS = 2
_ACTIONS_BETWEEN_YIELDS = 64


class Outlet(Protocol):
    """Where the events go. A method that raises ends the work."""

    async def open(self) -> None: ...
    async def write(self, events: list[Json]) -> None: ...
    async def close(self) -> None: ...
    def cut(self) -> None: ...
    def before_item(self) -> None: ...
    def before_failure(self, failure: Fail) -> None: ...


class Player:
    """Owns the timing of one segment: its pauses, holds and cuts. It counts the tool runs."""

    def __init__(
        self, segment: Segment, record: TaskRecord, checkpoints: Checkpoints, dialect: Dialect, outlet: Outlet
    ) -> None:
        self._segment = segment
        self._record = record
        self._checkpoints = checkpoints
        self._dialect = dialect
        self._outlet = outlet
        self._finishes_task = False

    async def play(self, actions: Iterator[Action]) -> None:
        self._record.runs += 1
        await self._reach("headers")
        await self._outlet.open()
        await self._outlet.write(self._dialect.opening())
        for count, action in enumerate(actions, 1):
            await self._perform(action)
            if count % _ACTIONS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)  # at pace 0 nothing else lets other connections, or this one's end, be seen
        await self._reach("end")
        await self._outlet.write(self._dialect.closing())
        await self._outlet.close()
        self._record.finished = self._finishes_task

    async def _perform(self, action: Action) -> None:
        match action:
            case Send(event):
                await self._outlet.write(self._dialect.event(event))
            case SendItem():
                await self._send_item(action)
            case SendCheckpoint(step):
                await self._send_item(SendItem(self._issue_checkpoint(step), last=True))
            case Pause(seconds) if seconds:
                await asyncio.sleep(seconds)
            case HoldPoint(name):
                await self._reach(name)
            case Fail():
                self._outlet.before_failure(action)
                await self._outlet.write(self._dialect.failure(action))
            case DropConnection():
                self._outlet.cut()
            case FinishTask():
                self._finishes_task = True

    async def _send_item(self, action: SendItem) -> None:
        self._outlet.before_item()
        if action.runs:
            self._record.tool_runs[action.runs] += 1
        events = self._dialect.item(action.item, action.last)
        # A dialect may tell a message as something else, or not at all.
        if events and events[-1]["item"]["type"] == "message":
            self._record.said += sum(map(len, text_of(action.item).split()))
        await self._outlet.write(events)

    def _issue_checkpoint(self, step: int) -> Json:
        earlier = self._segment.task.checkpoints
        rate_limits = _RATE_LIMITED_FOLLOW_UPS if self._segment.scenario.name == "rate_limit" and not earlier else 0
        return self._checkpoints.issue(self._segment.items + self._dialect.history, earlier, step, rate_limits)

    async def _reach(self, name: str) -> None:
        point = f"{name}:{self._segment.task.segment}"
        if point in self._segment.options.cut and self._record.first_time(f"cut {point}"):
            self._outlet.cut()
        if point in self._segment.options.hold and self._record.first_time(f"hold {point}"):
            await self._record.hold(point)
