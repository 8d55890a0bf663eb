"""What one, two and four instances ask of one PostgreSQL, under typical turns and when idle.

python -m benchmarks.fleet
"""

import asyncio
import itertools
import tempfile
import time
from dataclasses import dataclass

import click
import uvloop

from benchmarks.load import Readers
from benchmarks.report import print_table
from benchmarks.subjects import Subject
from tests.support import postgres, wire
from tests.support.agent import agent_playing
from tests.support.api import eventually
from tests.support.processes import Servers

SIZES = (1, 2, 4)
_PACE = 0.02
_RESULT = "row, " * 400
# Only a transaction that writes takes an id.
_COUNTERS = """
SELECT txid_snapshot_xmax(txid_current_snapshot()) AS commits,
    pg_current_wal_insert_lsn() - '0/0' AS wal,
    (SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables) AS rows,
    (SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()) AS transactions,
    (SELECT count(*) FROM pg_stat_activity WHERE application_name = $1) AS connections
"""


def _words(count, item_id):
    return [*[wire.delta("word ", item_id)] * count, wire.message("word " * count, item_id)]


_FIRST = [*_words(10, "m1"), *wire.step("c1", _RESULT), *wire.step("c2", _RESULT), wire.checkpoint()]
_SECOND = [*wire.step("c3", _RESULT), *_words(40, "m2")]


async def _script(body, write):
    for event in _SECOND if _RESULT.encode() in body else _FIRST:
        await asyncio.sleep(_PACE)
        await write(wire.frame(event))
    await write(wire.DONE)


@dataclass
class _Fleet:
    cluster: postgres.Cluster
    proxies: list[Subject]

    async def counters(self):
        [row] = await self.cluster.fetch(_COUNTERS, postgres.PROXY)
        return {name: float(value) for name, value in row.items()}

    async def timed(self, work):
        """The seconds that it took: on the clock, of the proxies' CPU, and of the database's."""
        before = self._clocks()
        await work
        return [now - then for now, then in zip(self._clocks(), before, strict=True)]

    async def has_left(self):
        return not (await self.counters())["connections"]

    def _clocks(self):
        proxies = sum(each.cpu_seconds() for each in self.proxies)
        return time.monotonic(), proxies, self.proxies[0].database_cpu_seconds()


async def _idle(fleet, seconds):
    before = await fleet.counters()
    took, cpu, database_cpu = await fleet.timed(asyncio.sleep(seconds))
    after = await fleet.counters()
    count = len(fleet.proxies)
    rates = [(after[name] - before[name]) / took / count for name in ("transactions", "commits", "wal")]
    figures = [1000 * cpu / took / count, 1000 * database_cpu / took / count, *rates, after["connections"] / count]
    return [count, *(f"{each:,.1f}" for each in figures)]


async def _load(fleet, users, seconds):
    """Each user reads one turn after another, and finishes the last."""
    until = time.monotonic() + seconds

    async def user(url, number):
        # Users who began together would share every commit.
        await asyncio.sleep(number / users * min(1, seconds / 2))
        with Readers(url) as readers:
            while not readers.all or time.monotonic() < until:
                await readers.start_turn()
                await readers.all_ended()

    urls = itertools.cycle(each.url for each in fleet.proxies)
    await asyncio.gather(*(user(next(urls), number) for number in range(users)))


async def _measure(count, users, seconds, idle):
    async with agent_playing(_script) as upstream:
        with postgres.Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
            postmaster = int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0])
            with Servers(folder) as servers:
                started = [servers.proxy(upstream, store={"url": cluster.url}) for _ in range(count)]
                fleet = _Fleet(cluster, [Subject(each.url, each.pid, postmaster) for each in started])
                # A connection reports its counts about once a second, and those of the start-up are not wanted.
                await asyncio.sleep(idle / 3)
                when_idle = await _idle(fleet, idle)
                before = await fleet.counters()
                took, cpu, database_cpu = await fleet.timed(_load(fleet, users, seconds))
                connections = (await fleet.counters())["connections"]
            # It reports the last of them as it closes.
            await eventually(fleet.has_left)
            after = await fleet.counters()
            [(state, turns)] = await cluster.fetch("SELECT state, count(*) FROM longtask.turns GROUP BY state")
    assert state == "completed", state
    counts = [(after[name] - before[name]) / turns for name in ("transactions", "commits", "rows", "wal")]
    figures = [turns / took, 1000 * cpu / turns, 1000 * database_cpu / turns, *counts[:3]]
    return [count, *(f"{each:,.1f}" for each in figures), f"{counts[3]:,.0f}", f"{connections:.0f}"], when_idle


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--users", type=click.IntRange(1), default=100, help="Turns at once, over all instances.")
@click.option("--seconds", type=click.FloatRange(0), default=12.0, help="How long users start turns, for each size.")
@click.option("--idle", type=click.FloatRange(0.1), default=6.0, help="How long the idle instances are watched.")
def main(**options):
    loaded, idle = zip(*(uvloop.run(_measure(count, **options)) for count in SIZES), strict=True)
    costs = ["Proxies' CPU, ms", "Database's CPU, ms", "Transactions", "Commits that write"]
    title = f"For each turn of 50 deltas, three tool steps and two segments, with {options['users']} at once"
    print_table(title, ["Instances", "Turns a second", *costs, "Rows written", "WAL bytes", "All connections"], loaded)
    print_table("For each idle instance and second", ["Instances", *costs, "WAL bytes", "Connections"], idle)


if __name__ == "__main__":
    main()
