"""Readers that parse almost nothing. They share a process, and so a clock, with the agent."""

import asyncio
import contextlib
import json
import re
import secrets
import time
from dataclasses import dataclass, field, replace

from yarl import URL

# Every reader shows it, and LiteLLM starts only with one.
KEY = f"sk-{secrets.token_hex(32)}"
_STAMP = re.compile(rb"@(\d+)@")
_LAST_BYTES = re.compile(rb'"sequence_number":\d+\}\Z')
# Each request has an id of its own in this place.
_NEW_ID = "NEW_ID"
_OPEN_WITHIN = 120
_UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


@dataclass(frozen=True)
class Request:
    """With `on_socket`, the body is the first message of a WebSocket."""

    line: str
    body: dict | None = None
    headers: dict = field(default_factory=dict)
    on_socket: bool = False

    def writes(self, authority):
        """Each but the first waits for an answer."""
        body = json.dumps(self.body).replace(_NEW_ID, secrets.token_hex(16)).encode() if self.body else b""
        headers = {"Host": authority, "Authorization": f"Bearer {KEY}", **self.headers}
        headers |= _UPGRADE if self.on_socket else {"Content-Type": "application/json", "Content-Length": len(body)}
        lines = [f"{self.line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        head = "\r\n".join(lines).encode()
        # A mask of zeros leaves the text as it is. The length fits in the frame's first bytes, up to 125.
        return [head, bytes((0x81, 0x80 | len(body), 0, 0, 0, 0)) + body] if self.on_socket else [head + body]


_ASK = {"model": "agent", "input": "Why?"}
_MESSAGES = [{"role": "user", "content": "Why?"}]
# The request that starts a streamed turn on each front.
FRONTS = {
    "Responses": Request("POST /v1/responses", _ASK | {"stream": True}),
    "Chat": Request("POST /v1/chat/completions", {"model": "agent", "messages": _MESSAGES, "stream": True}),
    "WebSocket": Request("GET /v1/responses", _ASK | {"type": "response.create", "stream_id": "a"}, on_socket=True),
    "AG-UI": Request(
        "POST /ag-ui/agent", {"threadId": _NEW_ID, "runId": "1", "messages": [{"id": "1", **_MESSAGES[0]}]}
    ),
}


def stamp():
    return f"@{time.monotonic_ns()}@"


class Reader(asyncio.Protocol):
    """Notes in `delays` how many seconds each stamp took to arrive."""

    def __init__(self, writes, delays):
        self._writes = writes
        self._delays = delays
        self._tail = b""
        self._is_ending = False
        self.head = b""
        self.streaming, self.ended = asyncio.Event(), asyncio.Event()

    @property
    def turn_id(self):
        return re.search(rb"resp_\w+", self.head)[0].decode()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self._writes.pop(0))

    def data_received(self, data):
        now = time.monotonic_ns()
        data, end = self._tail + data, 0
        for found in _STAMP.finditer(data):
            self._delays.append((now - int(found[1])) / 1e9)
            end = found.end()
        self._tail = data[max(end, len(data) - 32) :]
        if not self.streaming.is_set():
            self.head += data
            if self._writes and self.head.startswith(b"HTTP/1.1 101"):
                self.transport.write(self._writes.pop(0))
            elif b"{" in self.head:
                self.streaming.set()
        self._is_ending |= b'"type":"response.completed"' in data
        # A socket has no last line, and stays open after its last event.
        if b"data: [DONE]" in data or (self._is_ending and _LAST_BYTES.search(data[-40:])):
            self.ended.set()
            self.transport.close()

    def connection_lost(self, error):
        self.streaming.set()


class Readers(contextlib.AbstractContextManager):
    def __init__(self, url, front="Responses"):
        self._start = FRONTS[front]
        self.delays = []
        self.all = []
        self._url = URL(url)

    async def start_turn(self):
        return await self._open(self._start)

    async def start_turns(self, count, owners=1):
        """A few at a time, as users come."""
        waiting = iter(range(count))

        async def starter():
            for number in waiting:
                token = {"Authorization": f"Bearer {KEY}{number % owners or ''}"}
                await self._open(replace(self._start, headers=token))

        await asyncio.gather(*(starter() for _ in range(20)))

    async def follow(self, turn_id):
        return await self._open(Request(f"GET /v1/responses/{turn_id}?stream=true"))

    async def all_ended(self):
        async with asyncio.timeout(600):
            for reader in self.all:
                await reader.ended.wait()

    async def _open(self, request):
        reader = Reader(request.writes(self._url.authority), self.delays)
        async with asyncio.timeout(_OPEN_WITHIN):
            await asyncio.get_running_loop().create_connection(lambda: reader, self._url.host, self._url.port)
            self.all.append(reader)
            await reader.streaming.wait()
        if not reader.head.startswith((b"HTTP/1.1 200", b"HTTP/1.1 101")):
            raise RuntimeError(f"{self._url} answered {reader.head[:600]!r}")
        return reader

    def __exit__(self, *error):
        for reader in self.all:
            reader.transport.abort()
