"""Both ends of the load, in one process so that they share a clock: an agent, and readers that parse almost nothing."""

import asyncio
import contextlib
import json
import re
import secrets
import time

from aiohttp import web
from yarl import URL

from proxy.app import listening

# Every reader shows it, and LiteLLM starts only with one.
KEY = f"sk-{secrets.token_hex(32)}"
_STAMP = re.compile(rb"@(\d+)@")
_OPEN_WITHIN = 120


def stamp():
    return f"@{time.monotonic_ns()}@"


@contextlib.asynccontextmanager
async def agent_playing(script):
    """Gives the address of an agent that answers each request with `await script(body, write)`."""

    async def handle(request):
        body = await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            await script(body, response.write)
        return response

    app = web.Application(client_max_size=2**23)
    app.router.add_post("/{path:.*}", handle)
    async with listening(app, "127.0.0.1", 0) as url:
        yield url


class Reader(asyncio.Protocol):
    """Notes in `delays` how many seconds each stamp took to arrive."""

    def __init__(self, request, delays):
        self._request, self._delays = request, delays
        self._tail = b""
        self.head = b""
        self.streaming, self.ended = asyncio.Event(), asyncio.Event()

    @property
    def turn_id(self):
        return re.search(rb"resp_\w+", self.head)[0].decode()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self._request)

    def data_received(self, data):
        now = time.monotonic_ns()
        data, end = self._tail + data, 0
        for found in _STAMP.finditer(data):
            self._delays.append((now - int(found[1])) / 1e9)
            end = found.end()
        self._tail = data[max(end, len(data) - 24) :]
        if not self.streaming.is_set():
            self.head += data
            if b"data: " in self.head:
                self.streaming.set()
        if b"data: [DONE]" in data:
            self.ended.set()
            self.transport.close()

    def connection_lost(self, error):
        self.streaming.set()


class Readers(contextlib.AbstractContextManager):
    def __init__(self, url):
        self.delays = []
        self.all = []
        self._url = URL(url)

    async def start_turn(self, **body):
        data = json.dumps({"model": "agent", "input": "Why?", "stream": True, **body})
        return await self._open("POST /v1/responses", data.encode())

    async def start_turns(self, count):
        """A few at a time, as users come."""
        waiting = iter(range(count))

        async def starter():
            for _ in waiting:
                await self.start_turn()

        await asyncio.gather(*(starter() for _ in range(20)))

    async def follow(self, turn_id):
        return await self._open(f"GET /v1/responses/{turn_id}?stream=true", b"")

    async def all_ended(self):
        async with asyncio.timeout(600):
            for reader in self.all:
                await reader.ended.wait()

    async def _open(self, line, body):
        headers = (
            f"Host: {self._url.authority}\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}"
        )
        reader = Reader(f"{line} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body, self.delays)
        async with asyncio.timeout(_OPEN_WITHIN):
            await asyncio.get_running_loop().create_connection(lambda: reader, self._url.host, self._url.port)
            self.all.append(reader)
            await reader.streaming.wait()
        if not reader.head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{self._url} answered {reader.head[:600]!r}")
        return reader

    def __exit__(self, *error):
        for reader in self.all:
            reader.transport.abort()
