"""CPU and delay for each event, under paced load. A flood would merge many events a read and look far cheaper."""

import asyncio
import functools
import itertools
import random
import statistics
import time
from dataclasses import dataclass, replace

from benchmarks import subjects
from benchmarks.load import FRONTS, Readers, stamp
from benchmarks.report import against, print_table, quantile
from tests.support import wire
from tests.support.agent import agent_playing

RATE = 25
DELTAS_A_STEP = 97
_DELTA = wire.frame(wire.delta("%b", "m%d") | {"step": 1})


def only_text(phase):
    while True:
        yield _DELTA % (0, stamp().encode())


def numbered_text(phase):
    """As agents with the full lifecycle send it."""
    for number in itertools.count():
        yield wire.frame(wire.delta(stamp()) | {"output_index": 0, "content_index": 0, "sequence_number": number})


def padded_text(phase):
    """With padding, as OpenAI's models add."""
    for number in itertools.count():
        yield wire.frame(wire.delta(stamp()) | {"sequence_number": number, "obfuscation": f"{number:x}"})


def text_and_tools(phase):
    """Each hundred events are a message and a tool step. Streams begin at different points of it."""
    length = 1 + int(phase * DELTAS_A_STEP)
    for step in itertools.count():
        for _ in range(length):
            yield _DELTA % (step, stamp().encode())
        for event in (wire.message("word " * 300, f"m{step}"), *wire.step(f"c{step}", "row, " * 400)):
            yield wire.frame(event | {"sent": stamp()})
        length = DELTAS_A_STEP


@dataclass(frozen=True)
class Sample:
    cpu: float
    database_cpu: float
    p50: float
    p99: float
    events_a_second: float


async def sample(start_subject, frames_of, streams, seconds):
    phases = random.Random(1)

    async def script(body, write):
        due = time.monotonic() + phases.random() / RATE
        frames = frames_of(phases.random())
        while True:
            await asyncio.sleep(due - time.monotonic())
            await write(next(frames))
            due += 1 / RATE

    async with agent_playing(script) as upstream:
        with start_subject(upstream) as subject, Readers(subject.url, subject.front) as readers:
            await readers.start_turns(streams)
            await asyncio.sleep(seconds / 5)
            readers.delays.clear()
            began, cpu, database_cpu = time.monotonic(), subject.cpu_seconds(), subject.database_cpu_seconds()
            await asyncio.sleep(seconds)
            cpu, database_cpu = subject.cpu_seconds() - cpu, subject.database_cpu_seconds() - database_cpu
            took, delays = time.monotonic() - began, readers.delays[:]
    events = len(delays)
    return Sample(cpu / events, database_cpu / events, quantile(delays, 0.5), quantile(delays, 0.99), events / took)


async def compare(title, contenders, frames_of, size, target):
    starts = {"direct": subjects.direct, "bare relay": subjects.bare_relay, **contenders}
    # The subjects take turns, so that a slow minute on the machine falls on all of them.
    rounds = [
        {name: await sample(start, frames_of, size.streams, size.seconds) for name, start in starts.items()}
        for _ in range(size.rounds)
    ]
    rows = [_row(name, rounds, target) for name in list(starts)[1:]]
    header = [
        "",
        "CPU, µs",
        "Times the relay",
        "Range",
        "With the database",
        "Added p50",
        "Added p99",
        "Events a second",
    ]
    print_table(f"{title}: {size.streams} streams of {RATE} events a second", header, rows)


def _row(name, rounds, target):
    def median(figure):
        return statistics.median(figure(each[name], each["bare relay"], each["direct"]) for each in rounds)

    cpu_limit, p50_limit, p99_limit = (target, 1, 5) if name.startswith("proxy") else (None, None, None)
    ratios = [each[name].cpu / each["bare relay"].cpu for each in rounds]
    with_database = median(lambda own, relay, _: (own.cpu + own.database_cpu) / relay.cpu)
    return [
        name,
        f"{median(lambda own, *_: own.cpu) * 1e6:.0f}",
        against(statistics.median(ratios), cpu_limit),
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{with_database:.2f}" if rounds[0][name].database_cpu else "",
        against(median(lambda own, _, direct: own.p50 - direct.p50) * 1e3, p50_limit, " ms"),
        against(median(lambda own, _, direct: own.p99 - direct.p99) * 1e3, p99_limit, " ms"),
        f"{median(lambda own, *_: own.events_a_second):,.0f}",
    ]


async def text(size):
    await compare("Text", subjects.stores() | subjects.rivals(), only_text, size, 1.15)


async def numbered(size):
    await compare("Numbered text", subjects.stores(), numbered_text, size, 1.25)


async def padded(size):
    await compare("Padded text", subjects.stores(), padded_text, size, 1.5)


async def tools(size):
    await compare("Text and tool steps", subjects.stores(), text_and_tools, size, 1.4)


async def encrypted(size):
    with_key = {"store": {"key_env": "KEYS"}, "environ": {"KEYS": "A" * 43}}
    plain = subjects.stores()
    contenders = plain | {f"{name}, encrypted": functools.partial(start, **with_key) for name, start in plain.items()}
    await compare("Text, with and without encryption", contenders, only_text, size, 1.25)


async def fronts(size):
    contenders = {f"proxy, {front}": functools.partial(subjects.on_sqlite, front=front) for front in FRONTS}
    await compare("Text on each front, on SQLite", contenders, only_text, replace(size, seconds=size.seconds / 2), 1.25)
