"""How fast one instance acts on another's turns, on PostgreSQL: a Stop, and a dead instance's turns.

python -m benchmarks.failover
"""

import asyncio
import math
import tempfile
import time

import aiohttp
import click

from tests.support.api import SimulatorControls, eventually, scenario
from tests.support.fleet import Fleet
from tests.support.postgres import Cluster
from tests.support.processes import Servers

STOP_TARGET = 0.25
SETTLE_TARGET = 15


async def _silent_turn(holder, simulator, task):
    """The agent has said a few words and is in a tool call that never returns."""
    turn_id = await holder.start(**scenario(task=task, hold="tool", pace=0))
    await simulator.wait(task, "holding")
    return turn_id


async def stop_delays(fleet, simulator, stops, busy):
    """Seconds from sending a Stop to the other instance until the agent sees its connection close."""
    holder, other = fleet.serving
    load = [await holder.start(**scenario(task=f"busy-{n}", segments=90)) for n in range(busy)]
    delays = []
    for number in range(stops):
        task = f"stop-{number}"
        turn_id = await _silent_turn(holder, simulator, task)
        sent_at = time.time()
        assert (await other.stop(turn_id))["status"] == "cancelled"
        delays.append((await simulator.wait(task, "closed"))["closed_at"] - sent_at)
    for turn_id in load:
        assert (await holder.stop(turn_id))["status"] == "cancelled"
    return sorted(delays)


async def settling_time(fleet, simulator, cluster, turns, label):
    """Seconds from SIGKILL until the last of the dead instance's turns has its end in the store."""
    holder, other = fleet.serving
    turn_ids = [await _silent_turn(holder, simulator, f"{label}-{n}") for n in range(turns)]
    renewal = "SELECT renewed_at FROM longtask.instances WHERE id = (SELECT holder FROM longtask.turns WHERE id = $1)"
    earlier = await cluster.fetch(renewal, turn_ids[0])

    async def renewed():
        return await cluster.fetch(renewal, turn_ids[0]) != earlier

    # The worst moment: the lease has its whole length still to run.
    await eventually(renewed)
    holder.kill()
    killed_at = time.time()
    await fleet.replace(holder)
    while await cluster.fetch("SELECT 1 FROM longtask.turns WHERE holder IS NOT NULL LIMIT 1"):
        assert time.time() - killed_at < 120, "the turns were not settled"
        await asyncio.sleep(0.1)
    settled_after = time.time() - killed_at
    for turn_id in turn_ids:
        assert (await other.turn(turn_id))["longtask"]["failure"]["code"] == "proxy_interrupted"
    return settled_after


async def _measure(stops, busy, turns, rounds):
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster, Servers(folder) as servers:
        async with aiohttp.ClientSession() as http:
            simulator = SimulatorControls(http, servers.simulator(pace=1).url)
            fleet = Fleet(servers, http, simulator.url, store={"url": cluster.url})
            await fleet.grow(2)
            delays = await stop_delays(fleet, simulator, stops, busy)
            p50, p99, worst = (delays[math.ceil(share * stops) - 1] * 1000 for share in (0.5, 0.99, 1))
            click.echo(
                f"Stop from another instance, {stops} times beside {busy} running turns: "
                f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms (target: p99 {STOP_TARGET * 1000:g} ms)"
            )
            times = [await settling_time(fleet, simulator, cluster, turns, f"round-{n}") for n in range(rounds)]
            listed = ", ".join(f"{each:.1f} s" for each in times)
            click.echo(f"A dead instance's {turns} turns settled in {listed} (target: {SETTLE_TARGET} s)")
    return p99 <= STOP_TARGET * 1000 and max(times) <= SETTLE_TARGET


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--stops", type=click.IntRange(1), default=500)
@click.option("--busy", type=click.IntRange(0), default=100, help="Turns that run on the holder during the Stops.")
@click.option("--turns", type=click.IntRange(1), default=200, help="Turns on the instance that is killed.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="How many instances are killed.")
def main(**options):
    raise SystemExit(not asyncio.run(_measure(**options)))


if __name__ == "__main__":
    main()
