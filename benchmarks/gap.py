"""The time from the end of a segment to the follow-up's arrival at the agent."""

import asyncio
import time

from benchmarks import subjects
from benchmarks.load import Readers
from benchmarks.report import against, print_table, quantile
from tests.support import wire
from tests.support.agent import agent_playing

_STEPS = 25
_RESULT_BYTES = 4000


async def _gaps(start_subject, turns):
    gaps, sizes, ended_at = [], [], []

    async def script(body, write):
        if ended_at:
            gaps.append(time.monotonic() - ended_at.pop())
            sizes.append(len(body))
            await write(wire.frame(wire.message("Done")) + wire.DONE)
            return
        for step in range(_STEPS):
            await write(b"".join(map(wire.frame, wire.step(f"c{step}", "x" * _RESULT_BYTES))))
        await asyncio.sleep(0.1)
        ended_at.append(time.monotonic())
        await write(wire.frame(wire.checkpoint()) + wire.DONE)

    async with agent_playing(script) as upstream:
        with start_subject(upstream) as subject, Readers(subject.url) as readers:
            for _ in range(turns):
                await readers.start_turn()
                await readers.all_ended()
    return gaps, min(sizes)


async def gap(size):
    rows = []
    for name, start in subjects.stores().items():
        gaps, history = await _gaps(start, size.gaps)
        p50, p99 = (quantile(gaps, share) * 1e3 for share in (0.5, 0.99))
        rows.append([name, f"{history / 1000:.0f} KB", against(p50, 5, " ms", 1), against(p99, None, " ms", 1)])
    print_table(f"The gap between segments: {size.gaps} turns, one at a time", ["", "History", "p50", "p99"], rows)
