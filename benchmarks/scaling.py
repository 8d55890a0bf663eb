"""The proxy's CPU for some work, and for ten times as much."""

import asyncio
import statistics

import aiohttp

from benchmarks import subjects
from benchmarks.load import Readers
from benchmarks.report import against, print_table
from tests.support import wire
from tests.support.agent import agent_playing
from tests.support.api import Api

_ABOUT_TEN = 12
_A_WRITE = 20


async def _cost(start_subject, script, work):
    async with agent_playing(script) as upstream:
        with start_subject(upstream) as subject, Readers(subject.url) as readers:
            before = subject.cpu_seconds() + subject.database_cpu_seconds()
            await work(subject, readers)
            return subject.cpu_seconds() + subject.database_cpu_seconds() - before


async def _one_turn_of(start_subject, events):
    """One turn, and a second reader who replays it from the store."""

    async def script(body, write):
        for first in range(0, len(events), _A_WRITE):
            await write(b"".join(map(wire.frame, events[first : first + _A_WRITE])))
            await asyncio.sleep(0.001)
        await write(wire.DONE)

    async def work(subject, readers):
        first = await readers.start_turn()
        await readers.all_ended()
        await readers.follow(first.turn_id)
        await readers.all_ended()

    return await _cost(start_subject, script, work)


async def deltas(start_subject, count):
    return await _one_turn_of(start_subject, [*[wire.delta("word ")] * count, wire.message("word " * count)])


async def items(start_subject, count):
    steps = [event for step in range(count // 2) for event in wire.step(f"c{step}")]
    return await _one_turn_of(start_subject, [*steps, wire.message("Done")])


async def readers(start_subject, count):
    all_there = asyncio.Event()

    async def script(body, write):
        await write(wire.frame(wire.delta("word ")))
        await all_there.wait()
        for _ in range(500):
            await write(wire.frame(wire.delta("word ")))
            await asyncio.sleep(0.004)
        await write(wire.frame(wire.message("word " * 501)) + wire.DONE)

    async def work(subject, readers):
        first = await readers.start_turn()
        for _ in range(count - 1):
            await readers.follow(first.turn_id)
        all_there.set()
        await readers.all_ended()

    return await _cost(start_subject, script, work)


async def stored_turns(start_subject, count):
    """Each turn is run and retrieved, and every tenth is followed by a list."""

    async def script(body, write):
        await write(b"".join(map(wire.frame, wire.said("Done"))) + wire.DONE)

    async def user(api, numbers):
        for number in numbers:
            await api.turn((await api.post("/v1/responses", {"input": "Why?"}))["id"])
            if number % 10 == 0:
                await api.get("/v1/responses")

    async def work(subject, readers):
        async with aiohttp.ClientSession() as http:
            await asyncio.gather(
                *(user(Api(http, subject.url).using("ann"), range(first, count, 4)) for first in range(4))
            )

    return await _cost(start_subject, script, work)


async def scaling(size):
    stores, rows = subjects.stores(), []
    for measure, base in ((deltas, 10_000), (items, 1000), (readers, 20), (stored_turns, 500)):
        count = max(2, int(base * size.scale))
        row = [f"{count:,} to {10 * count:,} {measure.__name__.replace('_', ' ')}"]
        for start in stores.values():
            small = statistics.median([await measure(start, count) for _ in range(size.rounds)])
            row.append(against(await measure(start, 10 * count) / small, _ABOUT_TEN, "", 1))
        rows.append(row)
    print_table("CPU for ten times the work, the database's included", ["", *stores], rows)
