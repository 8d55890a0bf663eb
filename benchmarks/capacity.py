"""Start-up, and what open turns cost while they are silent."""

import asyncio
import compileall
import statistics
import tempfile
import time

import aiohttp

from benchmarks import subjects
from benchmarks.load import Readers
from benchmarks.report import against, print_table
from tests.support import postgres, wire
from tests.support.agent import agent_playing
from tests.support.processes import ROOT, Servers


async def _silent_agent(body, write):
    await write(b"".join(map(wire.frame, [*wire.said("Let me look that up."), wire.call()])))
    await asyncio.Event().wait()


async def _cpu_share(subject, seconds):
    before = subject.cpu_seconds()
    await asyncio.sleep(seconds)
    return 100 * (subject.cpu_seconds() - before) / seconds


async def _start_turns(subject, readers, count):
    """How many start in a second, and the CPU seconds of each."""
    cpu_before = subject.cpu_seconds()
    began = time.monotonic()
    # One owner may have only a share of the readers.
    await readers.start_turns(count, owners=10)
    return count / (time.monotonic() - began), (subject.cpu_seconds() - cpu_before) / count


async def capacity(size):
    rows = []
    for name, start in ({"bare relay": subjects.bare_relay} | subjects.stores()).items():
        async with agent_playing(_silent_agent) as upstream:
            with start(upstream) as subject, Readers(subject.url) as readers:
                idle_cpu, idle = await _cpu_share(subject, size.silence / 6), subject.resident_bytes()
                rate, cpu_each = await _start_turns(subject, readers, size.open_turns)
                await asyncio.sleep(size.silence / 6)
                cpu = await _cpu_share(subject, size.silence)
                each = (subject.resident_bytes() - idle) / size.open_turns
                if any(reader.transport.is_closing() for reader in readers.all):
                    raise RuntimeError("a turn ended during the measurement")
        memory = [against(idle / 2**20, 70, " MiB", 0), f"{idle_cpu:.1f}%", against(each / 1024, 45, " KiB", 0)]
        rows.append([name, *memory, f"{cpu:.1f}%", f"{rate:,.0f}", f"{cpu_each * 1e3:.1f} ms"])
    header = ["", "Idle memory", "Idle CPU", "Memory a turn", "CPU while silent", "Starts a second", "CPU a start"]
    print_table(f"{size.open_turns:,} open turns, each with a reader", header, rows)


async def startup(size):
    times = []
    # As an installation does.
    compileall.compile_dir(ROOT / "proxy", quiet=1)
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        for _ in range(2 * size.rounds + 1):
            with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
                began = time.monotonic()
                server = servers.proxy(f"http://127.0.0.1:{postgres.free_port()}")
                async with http.get(f"{server.url}/readyz"):
                    times.append(time.monotonic() - began)
    row = [against(statistics.median(times), 1, " s"), against(max(times), None, " s")]
    print_table(f"From launch to ready, with a new SQLite file: {len(times)} starts", ["Median", "Slowest"], [row])
