"""A Supervisor, whose work lasts only as long as its client's connection."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from aiohttp import web

from proxy.simulator.player import Player
from proxy.simulator.script import Script
from proxy.simulator.wire import DONE, Json, Refusal, event_stream, frame, json_reply, named_frame


class _Cut(Exception):
    """The simulator closed the connection itself."""


@dataclass
class Supervisor(Player):
    """Owns the reply to one request: a stream, or else the whole response at the end."""

    request: web.Request
    _stream: web.StreamResponse = field(default_factory=event_stream)

    async def serve(self) -> web.StreamResponse:
        with self.segment.record.connection(self.request), contextlib.suppress(_Cut):
            await Script(self, detached=False).play()
            if not self.segment.stream:
                return json_reply(self.dialect.response)
        return self._stream

    async def write(self, events: list[Json]) -> None:
        if self.segment.stream:
            await self._stream.prepare(self.request)
            for event in events:
                await self._stream.write(named_frame(event) if self.segment.options.lifecycle else frame(event))

    async def end(self) -> None:
        await super().end()
        if self.segment.stream:
            await self._stream.write(DONE)

    def cut(self) -> None:
        # Unlike abort(), close() first delivers what was written.
        self._transport().close()
        raise _Cut

    async def item(self, item: Json, last: bool = False, runs: str | None = None) -> None:
        self._transport()  # no tool runs for a client that has left
        await super().item(item, last, runs)

    async def fail(self, failure: Refusal) -> None:
        if not self.segment.stream:
            raise failure
        await super().fail(failure)

    def _transport(self) -> asyncio.Transport:
        transport = self.request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("The client left.")
        return transport
