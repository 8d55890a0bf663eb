"""A seeded fault run: many turns on three replicas that are killed, frozen, restarted and cut off.

    python -m benchmarks.faults [--turns 1000] [--seed 1]

The seed fixes each user's plan and the order of the faults. Where a fault lands in a turn is up to the scheduler.
"""

import asyncio
import itertools
import random
import tempfile
import time
from collections import Counter

import aiohttp
import click

from benchmarks.faults_audit import audit
from benchmarks.faults_fleet import OWN_CREDENTIAL, Fleet
from benchmarks.faults_user import Plan, User
from tests.support.api import SimulatorControls
from tests.support.postgres import Cluster
from tests.support.processes import Servers

REPLICAS = 3
PACE = 0.15
FAULTS = ("kill", "long freeze", "short freeze", "store cut", "restart")
_FREEZE_SECONDS = {"long freeze": 14, "short freeze": 3}
_LAST_TURN_WITHIN = 90


def random_plan(chance):
    return Plan(
        scenario=chance.choices(["long", "approval", "cut", "rate_limit"], [14, 3, 1, 2])[0],
        background=chance.random() < 0.6,
        steers=tuple(chance.uniform(0, 4) for _ in range(chance.choice([0, 0, 1, 2]))),
        withdraws=chance.random() < 0.25,
        stop=chance.uniform(0, 5) if chance.random() < 0.2 else None,
        cut_rate=chance.choice([0, 0.01, 0.05]),
        patience=chance.choice([3, 30]),
    )


class Mischief:
    """Faults overlap, but a replica suffers one at a time and one replica is always spared."""

    def __init__(self, fleet, cluster, chance):
        self.done = Counter()
        self._fleet, self._cluster, self._chance = fleet, cluster, chance
        self._hurt = set()

    async def run(self, seconds, every):
        kinds = itertools.chain.from_iterable(self._chance.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
        async with asyncio.TaskGroup() as faults:
            for kind in itertools.islice(kinds, round(seconds / every)):
                await asyncio.sleep(every * self._chance.uniform(0.5, 1.5))
                while kind != "store cut" and len(self._hurt) >= REPLICAS - 1:
                    await asyncio.sleep(0.1)
                self.done[kind] += 1
                pick = self._chance.random()
                if kind == "store cut":
                    await self._cluster.cut_connections()
                else:
                    well = [each for each in self._fleet.serving if each not in self._hurt]
                    victim = well[int(pick * len(well))]
                    self._hurt.add(victim)
                    faults.create_task(self._strike(kind, victim))

    async def _strike(self, kind, victim):
        if kind == "kill":
            await self._fleet.crash(victim)
        elif kind == "restart":
            await self._fleet.restart(victim)
        else:
            victim.freeze()
            await asyncio.sleep(_FREEZE_SECONDS[kind])
            victim.wake()
        self._hurt.remove(victim)


async def fault_run(servers, http, cluster, store, *, turns, seed, rate, fault_every):
    """Gives the audit, and how often each fault struck."""
    simulator = SimulatorControls(http, servers.simulator(pace=PACE).url)
    fleet = Fleet(servers, http, simulator.url, store=store, server={"heartbeat": 1, "drain": 5}, **OWN_CREDENTIAL)
    await fleet.grow(REPLICAS)
    chance = random.Random(seed)
    users = [User(fleet, f"task-{number}", random_plan(chance), seed) for number in range(turns)]
    mischief = Mischief(fleet, cluster, chance)
    async with asyncio.TaskGroup() as group:
        faults = group.create_task(mischief.run(turns / rate, fault_every))
        running = []
        for user in users:
            running.append(group.create_task(user.run()))
            await asyncio.sleep(1 / rate)
        await faults
        _, endless = await asyncio.wait(running, timeout=_LAST_TURN_WITHIN)
        for task in endless:
            task.cancel()
    return await audit(users, fleet, simulator), mischief.done


async def _run_alone(**options):
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster, Servers(folder) as servers:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            return await fault_run(servers, http, cluster, {"url": cluster.url}, **options)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--turns", type=click.IntRange(1), default=1000)
@click.option("--seed", default=1)
@click.option("--rate", type=click.FloatRange(0.1), default=6.0, help="New turns a second.")
@click.option("--fault-every", type=click.FloatRange(0.5), default=6.0, help="Mean seconds between faults.")
def main(**options):
    started = time.monotonic()
    found, faults = asyncio.run(_run_alone(**options))
    click.echo(f"{options['turns']} turns, seed {options['seed']}, {time.monotonic() - started:.0f} s")
    for title, counts in (("Faults", faults), ("Ends", found.ends), ("Traffic", found.counts)):
        click.echo(f"{title}: " + ", ".join(f"{name} {count}" for name, count in sorted(counts.items())))
    for promise, cases in found.broken.items():
        click.echo(f"{len(cases):6} {promise}")
        for case in cases[:5]:
            click.echo(f"         {case}")
    raise SystemExit(bool(found.violations))


if __name__ == "__main__":
    main()
