"""CPU for the `text` load over each client protocol: python -m benchmarks.protocols"""

import asyncio
import gc
import json
import random
import statistics
import time

import click
import uvloop
from yarl import URL

from benchmarks import paced, subjects
from benchmarks.load import KEY, Reader, agent_playing
from benchmarks.report import against, print_table

LIMIT = 1.25


def _post(path, body):
    data = json.dumps({"model": "agent", "stream": True, **body})
    return f"POST {path}", f"Content-Type: application/json\r\nContent-Length: {len(data)}", data.encode()


def _upgrade():
    """Its one frame is masked with zeros, which leave the text as it is."""
    create = json.dumps({"type": "response.create", "stream_id": "lane", "model": "agent", "input": "Why?"}).encode()
    headers = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: "
    return "GET /v1/responses", headers + "A" * 22 + "==", bytes((0x81, 0x80 | len(create), 0, 0, 0, 0)) + create


PROTOCOLS = {
    "Responses stream": _post("/v1/responses", {"input": "Why?"}),
    "Chat Completions": _post("/v1/chat/completions", {"messages": [{"role": "user", "content": "Why?"}]}),
    "WebSocket": _upgrade(),
}


class _Reader(Reader):
    """Sends a socket's frame only once the upgrade is answered."""

    def __init__(self, url, protocol, delays):
        line, headers, body = PROTOCOLS[protocol]
        head = f"{line} HTTP/1.1\r\nHost: {url.authority}\r\nAuthorization: Bearer {KEY}\r\n{headers}\r\n\r\n".encode()
        self._frame = body if protocol == "WebSocket" else b""
        super().__init__(head if self._frame else head + body, delays)

    def data_received(self, data):
        if self._frame:
            self.transport.write(self._frame)
            self._frame = b""
        super().data_received(data)
        if not self.streaming.is_set() and b"response.created" in self.head:
            self.streaming.set()


async def _cpu_for_an_event(protocol, streams, seconds):
    phases, delays, readers = random.Random(1), [], []

    async def script(body, write):
        due = time.monotonic() + phases.random() / paced.RATE
        for frame in paced.only_text(0):
            await asyncio.sleep(due - time.monotonic())
            await write(frame)
            due += 1 / paced.RATE

    async with agent_playing(script) as upstream:
        with subjects.on_sqlite(upstream) as subject:
            url, loop = URL(subject.url), asyncio.get_running_loop()
            try:
                for _ in range(streams):
                    _, reader = await loop.create_connection(lambda: _Reader(url, protocol, delays), url.host, url.port)
                    readers.append(reader)
                    await asyncio.wait_for(reader.streaming.wait(), 30)
                await asyncio.sleep(seconds / 5)
                before, cpu = len(delays), subject.cpu_seconds()
                await asyncio.sleep(seconds)
                cpu, events = subject.cpu_seconds() - cpu, len(delays) - before
            finally:
                for reader in readers:
                    reader.transport.abort()
    if events < 0.8 * streams * seconds * paced.RATE:
        raise click.ClickException(f"{protocol} delivered only {events} events. Try fewer --streams.")
    return cpu / events


async def _compare(streams, seconds, rounds):
    # The protocols take turns, so that a slow minute on the machine falls on all of them.
    samples = [[await _cpu_for_an_event(name, streams, seconds) for name in PROTOCOLS] for _ in range(rounds)]
    rows = []
    for number, name in enumerate(PROTOCOLS):
        ratios = sorted(each[number] / each[0] for each in samples)
        cpu = statistics.median(each[number] for each in samples)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        rows.append([name, f"{cpu * 1e6:.1f}", against(statistics.median(ratios), LIMIT), spread])
    header = ["", "CPU for an event, µs", f"Times the Responses stream (at most {LIMIT})", "Range"]
    print_table(f"Text, on SQLite: {streams} streams of {paced.RATE} events a second", header, rows)


@click.command()
@click.option("--streams", type=click.IntRange(1, 900), default=200)
@click.option("--seconds", type=click.FloatRange(0.5, 60), default=5)
@click.option("--rounds", type=click.IntRange(1, 50), default=4)
def main(streams, seconds, rounds):
    """Compare the CPU that an event costs over Chat Completions and a socket with that of the Responses stream."""
    gc.disable()
    uvloop.run(_compare(streams, seconds, rounds))


if __name__ == "__main__":
    main()
