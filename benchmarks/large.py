"""The proxy's peak memory for one very long answer, which its reader takes slowly."""

import asyncio
import re
from pathlib import Path

from benchmarks import subjects
from benchmarks.load import Readers
from benchmarks.report import against, print_table
from tests.support import wire
from tests.support.agent import agent_playing

_ANSWER_BYTES = 20_000_000
_PIECE = "word " * 800
_READ_EVERY = 0.02


def _peak_bytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


async def _read_slowly(reader):
    while not reader.ended.is_set():
        reader.transport.pause_reading()
        await asyncio.sleep(_READ_EVERY)
        reader.transport.resume_reading()
        await asyncio.sleep(0.001)


async def _peak(start_subject, front, pieces):
    async def script(body, write):
        for _ in range(pieces):
            await write(wire.frame(wire.delta(_PIECE)))
        await write(wire.frame(wire.message(_PIECE * pieces)) + wire.DONE)

    async with agent_playing(script) as upstream:
        with start_subject(upstream) as subject, Readers(subject.url, front) as readers:
            idle = subject.resident_bytes()
            async with asyncio.timeout(300):
                await _read_slowly(await readers.start_turn())
            return idle, _peak_bytes(subject.pid)


async def large(size):
    pieces, rows = int(_ANSWER_BYTES * size.scale / len(_PIECE)), []
    for name, start in subjects.stores().items():
        for front in ("Responses", "WebSocket"):
            idle, peak = await _peak(start, front, pieces)
            times = (peak - idle) / (pieces * len(_PIECE))
            rows.append([name, front, f"{idle / 2**20:.0f} MiB", f"{peak / 2**20:.0f} MiB", against(times, 4, "", 1)])
    header = ["", "Front", "Idle", "Peak", "Added, times the answer"]
    print_table(f"One answer of {pieces * len(_PIECE) / 1e6:g} MB, to a slow reader", header, rows)
