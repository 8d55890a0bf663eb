"""Plays a segment's script to one client."""

import asyncio
import time
import uuid
from collections.abc import Iterator

from aiohttp import web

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
from proxy.simulator.records import TaskRecord
from proxy.simulator.wire import DONE, Json, Refusal, encode, frame

_RATE_LIMITED_FOLLOW_UPS = 2
_ACTIONS_BETWEEN_YIELDS = 64


class Player:
    def __init__(self, request: web.Request, segment: Segment, record: TaskRecord, checkpoints: Checkpoints) -> None:
        self._request = request
        self._segment = segment
        self._record = record
        self._checkpoints = checkpoints
        self._stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        self._output: list[Json] = []
        self._reply: Json = {
            "id": f"resp_{uuid.uuid4().hex[:16]}",
            "object": "response",
            "status": "completed",
            "output": self._output,
        }
        self._finishes_task = False

    async def play(self, actions: Iterator[Action]) -> web.StreamResponse:
        self._record.open_connections += 1
        try:
            return await self._play(actions)
        except ConnectionError:
            self._record.closed_at = time.time()
            return self._stream
        except asyncio.CancelledError:
            self._record.closed_at = time.time()
            raise
        finally:
            self._record.open_connections -= 1
            self._record.notify()

    async def _play(self, actions: Iterator[Action]) -> web.StreamResponse:
        await self._hold("headers")
        if self._segment.stream:
            await self._stream.prepare(self._request)
        for count, action in enumerate(actions, 1):
            if isinstance(action, DropConnection):
                # Unlike abort(), close() first delivers what was written.
                self._transport().close()
                return self._stream
            if isinstance(action, Fail):
                if not self._segment.stream:
                    return Refusal(action.message, action.status, action.code).response()
                await self._stream.write(frame({"error_code": action.code, "message": action.message}))
            else:
                await self._perform(action)
            if count % _ACTIONS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)  # at pace 0 nothing else lets other connections, or this one's end, be seen
        await self._hold("end")
        if self._segment.stream:
            await self._stream.write(DONE)
        self._record.finished = self._finishes_task
        if self._segment.stream:
            return self._stream
        return web.Response(body=encode(self._reply), content_type="application/json")

    async def _perform(self, action: Action) -> None:
        match action:
            case Send(event):
                self._reply.update(event.get("response", {}))
                await self._send(event)
            case SendItem():
                await self._send_item(action)
            case SendCheckpoint(step):
                await self._send_item(SendItem(self._issue_checkpoint(step), last=True))
            case Pause(seconds) if seconds:
                await asyncio.sleep(seconds)
            case HoldPoint(name):
                await self._hold(name)
            case FinishTask():
                self._finishes_task = True

    async def _send(self, event: Json) -> None:
        if self._segment.stream:
            await self._stream.write(frame({**event, "id": self._reply["id"]}))

    async def _send_item(self, action: SendItem) -> None:
        self._transport()  # no tool runs for a client that has left
        if action.runs:
            self._record.tool_runs[action.runs] += 1
        self._output.append(action.item)
        event = {"type": "response.output_item.done", "item": action.item}
        if action.last:
            event["databricks_output"] = self._reply["databricks_output"] = {"databricks_request_id": str(uuid.uuid4())}
        await self._send(event)

    def _issue_checkpoint(self, step: int) -> Json:
        earlier = self._segment.task.checkpoints
        rate_limits = _RATE_LIMITED_FOLLOW_UPS if self._segment.scenario.name == "rate_limit" and not earlier else 0
        return self._checkpoints.issue(self._segment.items + self._output, earlier, step, rate_limits)

    async def _hold(self, name: str) -> None:
        point = f"{name}:{self._segment.task.segment}"
        if point in self._segment.options.hold:
            await self._record.hold_once(point)

    def _transport(self) -> asyncio.Transport:
        transport = self._request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("The client left.")
        return transport
