"""What a long history adds to the CPU of a call on its items, and of a turn. The database's own CPU is included.

python -m benchmarks.conversations
"""

import asyncio
import contextlib
import itertools
import secrets
import statistics
from collections import defaultdict

import aiohttp
import click

from benchmarks import subjects
from benchmarks.report import against, print_table
from tests.support import wire
from tests.support.agent import agent_playing
from tests.support.api import Api

TARGET = 1.5
_BATCHES = 50
_ANSWER = "word " * 100


@contextlib.asynccontextmanager
async def _serving(start_subject, steps=0):
    """A client of a proxy whose agent takes this many tool steps, and then answers."""

    async def script(body, write):
        events = [event for _ in range(steps) for event in wire.step(secrets.token_hex(16), "row, " * 100)]
        await write(b"".join(map(wire.frame, [*events, *wire.said(_ANSWER, secrets.token_hex(16))])) + wire.DONE)

    async with agent_playing(script) as upstream, aiohttp.ClientSession() as http:
        with start_subject(upstream) as subject:
            yield subject, Api(http, subject.url).using("ann")


class _Meter:
    """Owns the CPU seconds of each call, by what it was and which of two histories it was made on."""

    def __init__(self, subject):
        self._subject = subject
        self.samples = defaultdict(lambda: ([], []))

    async def measure(self, name, is_long, call):
        before = self._subject.cpu_seconds() + self._subject.database_cpu_seconds()
        reply = await call
        self.samples[name][is_long].append(self._subject.cpu_seconds() + self._subject.database_cpu_seconds() - before)
        return reply

    def rows(self, middle):
        for name, samples in self.samples.items():
            short, long = (1000 * middle(each) for each in samples)
            yield [name, f"{short:.1f}", f"{long:.1f}", against(long / short, TARGET)]


def _batch(count):
    """Questions, tool steps and answers, as an app brings them that imports its history."""
    items = []
    for key in (secrets.token_hex(16) for _ in range(count // 4)):
        step = [event["item"] for event in wire.step(key)]
        items += [wire.user("Why?"), *step, wire.message_item("Because.", f"msg_{key}")]
    return {"items": items}


async def _new_conversation(api):
    return (await api.post("/v1/conversations", {}))["id"]


async def items(start_subject, batch, rounds):
    async with _serving(start_subject) as (subject, api):
        long = await _new_conversation(api)
        for _ in range(_BATCHES):
            await api.post(f"/v1/conversations/{long}/items", _batch(batch))
        meter = _Meter(subject)
        grown = []
        # The two take turns, so that a slow moment on the machine falls on both.
        for _, is_long in itertools.product(range(rounds), (False, True)):
            path = f"/v1/conversations/{long if is_long else await _new_conversation(api)}/items"
            added = await meter.measure(f"add {batch:,} items", is_long, api.post(path, _batch(batch)))
            grown.append((is_long, path, added))
        # Apart from those, since the call that follows a large write may pay for a part of it.
        for is_long, path, added in grown:
            call_id = added["data"][1]["id"]
            await meter.measure("add one item", is_long, api.post(path, {"items": [wire.user("And?")]}))
            await meter.measure("a page of 20", is_long, api.get(f"{path}?after={added['last_id']}"))
            await meter.measure("get one item", is_long, api.get(f"{path}/{call_id}"))
            await meter.measure("delete a call", is_long, api.delete(f"{path}/{call_id}"))
        return list(meter.rows(statistics.median))


async def _history(api, link):
    """Takes a turn each time that it is asked for its next value."""
    before = await _new_conversation(api) if link == "conversation" else None
    while True:
        turn = await api.post("/v1/responses", {"input": "And why is that?", link: before})
        assert turn["status"] == "completed", turn
        before = before if link == "conversation" else turn["id"]
        yield


async def turns(start_subject, count, steps):
    """The mean over one history of `count` turns, beside that over ten histories of a tenth as many."""
    tenth = count // 10
    async with _serving(start_subject, steps) as (subject, api):
        meter = _Meter(subject)
        await anext(_history(api, "conversation"))
        for link in ("conversation", "previous_response_id"):
            long = _history(api, link)
            for _ in range(10):
                for is_long, history in enumerate((_history(api, link), long)):
                    await meter.measure(f"`{link}`, {steps} tool steps", is_long, _take(history, tenth))
    means = meter.rows(lambda samples: statistics.mean(samples) / tenth)
    return [[*row, f"{1000 * meter.samples[row[0]][True][-1] / tenth:.1f}"] for row in means]


async def _take(history, count):
    for _ in range(count):
        await anext(history)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["items", "turns"]))
@click.option("--quick", is_flag=True, help="A tiny load, to see that it runs. Its figures mean nothing.")
def main(parts, quick):
    batch, rounds, count = (8, 1, 10) if quick else (1000, 7, 200)
    for name, start in subjects.stores().items():
        if "items" in parts or not parts:
            header = ["", "Empty at first", f"{_BATCHES * batch:,} items", "Ratio"]
            print_table(f"A call's CPU in ms: {name}", header, asyncio.run(items(start, batch, rounds)))
        if "turns" in parts or not parts:
            header = ["", f"{count // 10} turns", f"{count} turns", "Ratio", f"The last {count // 10} of those"]
            rows = [row for steps in (0, 3) for row in asyncio.run(turns(start, count, steps))]
            print_table(f"A turn's mean CPU in ms: {name}", header, rows)


if __name__ == "__main__":
    main()
