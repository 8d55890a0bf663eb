"""What each kind of agent costs, and how soon its turns go on after a fault: python -m benchmarks.kinds"""

import asyncio
import contextlib
import functools
import gc
import itertools
import statistics
import tempfile
import time

import aiohttp
import click
import uvloop

from benchmarks import paced, subjects
from benchmarks.faults_fleet import Fleet
from benchmarks.load import stamp
from benchmarks.report import against, print_table
from proxy.simulator import story
from tests.support import postgres, wire
from tests.support.api import SimulatorControls, scenario
from tests.support.processes import Servers
from tests.vendors.vendor import Vendor

LIMIT = 1.25
_DELTA = "response.output_text.delta"


def _named(event, cursor=None):
    head = b"" if cursor is None else b"id: %d\n" % cursor
    return b"%bevent: %b\n%b" % (head, event["type"].encode(), wire.frame(event))


def _as_openai(phase):
    yield _named(wire.created() | {"sequence_number": 0})
    for number in itertools.count(1):
        address = {"item_id": "m1", "output_index": 0, "content_index": 0}
        yield _named({"type": _DELTA, "sequence_number": number, **address, "delta": stamp(), "logprobs": []})


def _as_long_running_server(phase):
    for number in itertools.count():
        yield _named({"type": _DELTA, "item_id": "m1", "delta": stamp(), "sequence_number": number, "response_id": "r"})


def _as_template(phase):
    for cursor in itertools.count(1):
        yield _named({"type": "delta", "content": stamp(), "id": "m1"}, cursor)


def _as_responses_handler(phase):
    for cursor in itertools.count(1):
        yield _named({"type": _DELTA, "item_id": "m1", "delta": stamp()}, cursor)


def _whole_items(phase):
    """A Genie agent sends no deltas."""
    yield _named({"type": "response.created", "response": {"id": "r", "conversation_id": "c", "output": []}})
    for number in itertools.count():
        item = {"type": "reasoning", "id": f"r{number}", "content": [{"type": "reasoning_text", "text": stamp()}]}
        yield _named(wire.done(item, output_index=number, sequence_number=number + 1))


# Each load has its kind, its events, and the Supervisor's load that it is held against.
LOADS = {
    "supervisor, text": ("supervisor", paced.only_text, "supervisor, text"),
    "background, as OpenAI": ("background", _as_openai, "supervisor, text"),
    "background, as LongRunningAgentServer": ("background", _as_long_running_server, "supervisor, text"),
    "durable, a template": ("durable", _as_template, "supervisor, text"),
    "durable, Responses events": ("durable", _as_responses_handler, "supervisor, text"),
    "supervisor, whole items": ("supervisor", _whole_items, "supervisor, whole items"),
    "genie, whole items": ("genie", _whole_items, "supervisor, whole items"),
}


async def cpu(streams, seconds, rounds):
    async def sample(agent, frames_of):
        # An item is committed before it is shown, and costs many times a delta.
        count = max(1, streams // 10) if frames_of is _whole_items else streams
        return await paced.sample(functools.partial(subjects.on_sqlite, agent=agent), frames_of, count, seconds)

    # The kinds take turns, so that a slow minute on the machine falls on all of them.
    samples = [{name: await sample(*load[:2]) for name, load in LOADS.items()} for _ in range(rounds)]
    rows = []
    for name, (_, _, yardstick) in LOADS.items():
        ratios = sorted(each[name].cpu / each[yardstick].cpu for each in samples)
        used, delay = (statistics.median(getattr(each[name], key) for each in samples) for key in ("cpu", "p50"))
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        rows.append(
            [name, f"{used * 1e6:.0f}", against(statistics.median(ratios), LIMIT), spread, f"{delay * 1e3:.1f}"]
        )
    header = ["", "CPU for an event, µs", f"Times the Supervisor's (at most {LIMIT})", "Range", "Delay p50, ms"]
    print_table(f"On SQLite: {streams} streams of {paced.RATE} events a second, or a tenth for items", header, rows)


async def _next_word(fleet, holder, turn_id, cursor):
    """As a client does, it asks until some instance answers. It waits for a word that was said after the fault."""
    while True:
        with contextlib.suppress(aiohttp.ClientError):
            api = next((each for each in fleet.serving if each is not holder), fleet.serving[0])
            stream = await api.resume(turn_id, cursor)
            await stream.until("reattached")
            await stream.until(_DELTA)
            stream.leave()
            return
        await asyncio.sleep(0.02)


async def _silence(fleet, harm, task):
    """Seconds from the harm, which meets the turn in mid-sentence, to the reader's next word."""
    holder = fleet.serving[0]
    stream = await holder.stream(background=True, **scenario("short", task, deltas=5000, pace=1, delay=0, steps=1))
    while (await stream.until(_DELTA))["item_id"] != story.ANSWER_ID:
        pass
    began, harming = time.monotonic(), asyncio.create_task(harm(holder))
    async with asyncio.timeout(120):
        await _next_word(fleet, holder, stream.id, stream.events[-1]["sequence_number"])
    silence = time.monotonic() - began
    await harming
    stream.leave()
    await fleet.serving[0].stop(stream.id)
    return silence


async def _silences(servers, http, cluster, agent, upstream, cut, rounds):
    alone = Fleet(servers, http, upstream, agent=agent, store={"url": f"sqlite:///{servers.folder}/{agent}.db"})
    pair = Fleet(servers, http, upstream, agent=agent, store={"url": cluster.url, "schema": agent})
    await asyncio.gather(alone.grow(), pair.grow(2))
    harms = {
        "The connection to the agent is cut": (alone, lambda holder: cut()),
        "kill -9, and a new process on the same SQLite file": (alone, alone.crash),
        "SIGTERM, with another instance on PostgreSQL": (pair, pair.restart),
        "kill -9, with another instance on PostgreSQL": (pair, pair.crash),
    }
    found = {}
    for name, (fleet, harm) in harms.items():
        times = sorted([await _silence(fleet, harm, f"{agent} {name} {number}") for number in range(rounds)])
        found[name] = f"{statistics.median(times):.2f} ({times[0]:.2f} to {times[-1]:.2f})"
    return found


async def silence(rounds):
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres.Cluster() as cluster,
        Servers(folder) as servers,
        Vendor("durable") as vendor,
    ):
        async with aiohttp.ClientSession() as http:
            simulator = SimulatorControls(http, servers.simulator().url)
            vendor.play(simulator)

            async def cut_at_vendor():
                vendor.cut_connections()

            agents = {
                "background": (f"{simulator.url}/responses", lambda: simulator.post("/simulator/cut")),
                "durable": (vendor.url, cut_at_vendor),
            }
            found = [await _silences(servers, http, cluster, name, *agent, rounds) for name, agent in agents.items()]
    rows = [[name, *(each[name] for each in found)] for name in found[0]]
    print_table("Seconds from a fault in mid-sentence to the next word: median (range)", ["", *agents], rows)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["cpu", "silence"]))
@click.option("--streams", type=click.IntRange(1, 900), default=200)
@click.option("--seconds", type=click.FloatRange(0.5, 60), default=5)
@click.option("--rounds", type=click.IntRange(1, 50), default=3)
def main(parts, streams, seconds, rounds):
    """Run the named parts, or both."""
    gc.disable()
    if "cpu" in parts or not parts:
        uvloop.run(cpu(streams, seconds, rounds))
    if "silence" in parts or not parts:
        uvloop.run(silence(rounds))


if __name__ == "__main__":
    main()
