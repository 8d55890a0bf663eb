"""How soon a hook follows a turn's end, and what waiting turns cost: python -m benchmarks.hooks"""

import asyncio
import contextlib
import tempfile
import time

import aiohttp
import click
import uvloop

from benchmarks.load import agent_playing
from benchmarks.report import against, print_table, quantile
from benchmarks.subjects import Subject
from tests.support import postgres, wire
from tests.support.api import Api
from tests.support.configured import as_process
from tests.support.processes import Servers
from tests.support.receiver import ENVIRON, receiving

_P50_MS = 50
_MOST_CPU = 2
_STARTERS = 16


@contextlib.asynccontextmanager
async def _proxy(script, on_postgres):
    async with contextlib.AsyncExitStack() as stack:
        cluster = stack.enter_context(postgres.Cluster()) if on_postgres else None
        upstream = await stack.enter_async_context(agent_playing(script))
        receiver = await stack.enter_async_context(receiving())
        servers = stack.enter_context(Servers(stack.enter_context(tempfile.TemporaryDirectory())))
        tables = {"routes": [{"upstream": upstream, "approvals": "hold"}], "webhooks": [receiver.table()]}
        server = as_process(servers, ENVIRON, store={"url": cluster.url} if cluster else {}, **tables)
        postmaster = cluster and int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0])
        api = Api(await stack.enter_async_context(aiohttp.ClientSession()), server.url)
        yield api, receiver, Subject(server.url, server.pid, postmaster)


async def _delays(turns, on_postgres):
    """From the agent's last byte to the hook's arrival, so with the commit of the turn's end."""
    ended_at = []

    async def script(body, write):
        await write(wire.frame(wire.message("Done")))
        await asyncio.sleep(0.02)
        ended_at.append(time.monotonic())
        await write(wire.DONE)

    async with _proxy(script, on_postgres) as (api, receiver, _):
        events = [await receiver.event(await api.start(), "response.completed") for _ in range(turns)]
    delays = [1e3 * (receiver.taken_at[event["id"]] - end) for event, end in zip(events, ended_at, strict=True)]
    return [against(quantile(delays, 0.5), _P50_MS, " ms", 1), against(quantile(delays, 0.99), None, " ms", 1)]


async def _cpu_shares(subject, seconds):
    clocks = (subject.cpu_seconds, subject.database_cpu_seconds)
    before = [clock() for clock in clocks]
    await asyncio.sleep(seconds)
    return [100 * (clock() - start) / seconds for clock, start in zip(clocks, before, strict=True)]


async def _waiting(turns, seconds, on_postgres):
    async def script(body, write):
        await write(wire.frame(wire.approval()) + wire.DONE)

    async with _proxy(script, on_postgres) as (api, receiver, subject):
        await asyncio.sleep(1)
        idle = await _cpu_shares(subject, seconds / 2)
        left, began = iter(range(turns)), time.monotonic()

        async def start_some():
            for _ in left:
                await api.start()

        await asyncio.gather(*(start_some() for _ in range(_STARTERS)))
        await receiver.until(lambda: len(receiver.events) >= turns, 300)
        rate = turns / (time.monotonic() - began)
        if {each["type"] for each in receiver.events.values()} != {"longtask.waiting"}:
            raise RuntimeError("a turn did not wait")
        await asyncio.sleep(2)
        proxy, database = await _cpu_shares(subject, seconds)
    in_database = f"{idle[1]:.1f}%, then {database:.1f}%" if on_postgres else ""
    return [f"{idle[0]:.1f}%", against(proxy, _MOST_CPU, "%", 1), in_database, f"{rate:,.0f}"]


@click.command()
@click.option("--ends", default=200, help="Turns whose hook is timed.")
@click.option("--waiting", default=10_000, help="Turns that wait for an approval.")
@click.option("--seconds", default=10.0, help="How long their CPU is measured.")
@click.option("--store", type=click.Choice(["sqlite", "postgres"]), help="Only this one.")
def main(ends, waiting, seconds, store):
    stores = {} if store == "postgres" else {"proxy, SQLite": False}
    if store == "postgres" or (store is None and postgres.programs_folder()):
        stores["proxy, PostgreSQL"] = True
    rows = [[name, *uvloop.run(_delays(ends, each))] for name, each in stores.items()]
    print_table(f"From a turn's end to its hook: {ends} turns, one at a time", ["", "p50", "p99"], rows)
    rows = [[name, *uvloop.run(_waiting(waiting, seconds, each))] for name, each in stores.items()]
    header = ["", "CPU with none", "CPU with all", "The database's CPU", "Started and hooked a second"]
    print_table(f"{waiting:,} turns that wait for an approval", header, rows)


if __name__ == "__main__":
    main()
