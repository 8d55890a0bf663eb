"""The outlet of an agent whose work lasts only as long as its client's connection."""

import asyncio
import time
from collections.abc import Awaitable

from aiohttp import web

from proxy.simulator.actions import Fail
from proxy.simulator.records import TaskRecord
from proxy.simulator.wire import DONE, Json, Refusal, event_stream, frame, json_reply, named_frame


class _Cut(Exception):
    """The simulator closed the connection itself."""


class Connection:
    """Owns the reply to one request: a stream, or else the whole response at the end."""

    def __init__(self, request: web.Request, record: TaskRecord, streams: bool, names_events: bool) -> None:
        self._request = request
        self._record = record
        self._streams = streams
        self._frame = named_frame if names_events else frame
        self._stream = event_stream()

    async def serve(self, work: Awaitable[None], response: Json) -> web.StreamResponse:
        with self._record.connection(self._request):
            try:
                await work
            except _Cut:
                return self._stream
            except ConnectionError:
                self._record.closed_at = time.time()
                return self._stream
        return self._stream if self._streams else json_reply(response)

    async def open(self) -> None:
        if self._streams:
            await self._stream.prepare(self._request)

    async def write(self, events: list[Json]) -> None:
        if self._streams:
            for event in events:
                await self._stream.write(self._frame(event))

    async def close(self) -> None:
        if self._streams:
            await self._stream.write(DONE)

    def cut(self) -> None:
        # Unlike abort(), close() first delivers what was written.
        self._transport().close()
        raise _Cut

    def before_item(self) -> None:
        self._transport()  # no tool runs for a client that has left

    def before_failure(self, failure: Fail) -> None:
        if not self._streams:
            raise Refusal(failure.message, failure.status, failure.code)

    def _transport(self) -> asyncio.Transport:
        transport = self._request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("The client left.")
        return transport
