"""Puts what a script does on the wire, in a dialect."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass

from proxy.simulator.admission import Segment
from proxy.simulator.dialects import Dialect
from proxy.simulator.history import text_of
from proxy.simulator.wire import Json, Refusal

_RATE_LIMITED_FOLLOW_UPS = 2
_WRITES_BETWEEN_YIELDS = 64


@dataclass
class Player(ABC):
    """Owns the holds and cuts of one segment, and counts its tool runs. A method that raises ends the work."""

    segment: Segment
    dialect: Dialect
    _writes = 0

    @abstractmethod
    async def write(self, events: list[Json]) -> None: ...

    @abstractmethod
    def cut(self) -> None: ...

    async def begin(self) -> None:
        self.segment.record.runs += 1
        await self.reach("headers")
        await self.write(self.dialect.opening())

    async def end(self) -> None:
        await self.reach("end")
        await self.write(self.dialect.closing())

    async def event(self, event: Json) -> None:
        await self._send(self.dialect.event(event))

    async def item(self, item: Json, last: bool = False, runs: str | None = None) -> None:
        """The segment's `last` item carries databricks_output. Sending it counts as the tool run `runs`."""
        if runs:
            self.segment.record.tool_runs[runs] += 1
        events = self.dialect.item(item, last)
        # A dialect may tell a message as something else, or not at all.
        if events and events[-1]["item"]["type"] == "message":
            self.segment.record.said += sum(map(len, text_of(item).split()))
        await self._send(events)

    async def checkpoint(self, step: int) -> None:
        segment = self.segment
        earlier = segment.task.checkpoints
        rate_limits = _RATE_LIMITED_FOLLOW_UPS if segment.scenario.name == "rate_limit" and not earlier else 0
        issued = segment.checkpoints.issue(segment.items + self.dialect.history, earlier, step, rate_limits)
        await self.item(issued, last=True)

    async def fail(self, failure: Refusal) -> None:
        await self.write(self.dialect.failure(failure))

    async def reach(self, name: str) -> None:
        segment = self.segment
        point = f"{name}:{segment.task.segment}"
        if point in segment.options.cut and segment.record.first_time(f"cut {point}"):
            self.cut()
        if point in segment.options.hold and segment.record.first_time(f"hold {point}"):
            await segment.record.hold(point)

    async def _send(self, events: list[Json]) -> None:
        await self.write(events)
        self._writes += 1
        if self._writes % _WRITES_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)  # at pace 0 nothing else lets other connections, or this one's end, be seen
