"""A seeded fault run: many turns on three replicas that are killed, frozen, restarted and cut off.

    python -m tests.faults.run [--turns 2000] [--seed 1]

The turns are shared out over the kinds of agent and the client protocols, beside one hostile owner. `durable` is the
vendor's own server, whose handler plays the simulator's tasks. The seed fixes each user's plan and the order of the
faults. Where a fault lands in a turn is up to the scheduler. The store is encrypted. SIGTERM ends the run early, with
the audit of the turns that had begun.
"""

import asyncio
import base64
import contextlib
import functools
import itertools
import random
import signal
import tempfile
import time
from collections import Counter

import aiohttp
import click
import uvloop

from tests.faults import hostile
from tests.faults.audit import Audit
from tests.faults.mischief import FAULTS, Mischief
from tests.faults.user import Plan, User
from tests.support import receiver
from tests.support.api import SimulatorControls
from tests.support.fleet import OWN_CREDENTIAL, Fleet
from tests.support.postgres import Cluster
from tests.support.processes import Servers
from tests.vendors.vendor import Vendor

AGENTS = ("supervisor", "background", "durable", "genie")
PROTOCOLS = {"responses": 6, "chat": 1, "websocket": 1, "mcp": 1, "ag-ui": 1}
REPLICAS = 3
PACE = 0.15
_TURN_WITHIN = 300
# On a machine that cannot keep up, turns and faults come more slowly instead of piling up.
_MOST_AT_ONCE = 250
_SLOW_REPLY = 0.25
_LOOK_EVERY = 20
# The simulator remembers more than twice as many tasks.
_RECORDS_EVERY = 10_000
_RUN_WITHIN = 850
_FULL_TURNS = 2000
_NEIGHBOUR_RESTS = 120
_KEY = base64.b64encode(b"thirty-two bytes for a fault run").decode()
_TASK = {"segments": 3, "steps": 1, "deltas": 20}
_LIGHT_TASK = {"segments": 1, "steps": 1, "deltas": 3, "pace": 0, "delay": 1}


def random_plan(chance, agent="supervisor", protocol="responses"):
    scenarios = {"long": 14, "approval": 3, "cut": 1, "rate_limit": 2}
    if agent == "genie" or protocol != "responses":
        del scenarios["approval"]
    if agent == "durable":
        # That would cut the handler off from its task, and not the proxy from the agent.
        del scenarios["cut"]
    plan = Plan(
        agent,
        protocol,
        style=chance.choice(["template", "template", "responses", "output"]),
        scenario=chance.choices(list(scenarios), list(scenarios.values()))[0],
        options=_TASK,
        background=False,
        cut_rate=chance.choice([0, 0.01, 0.05]),
        patience=chance.choice([3, 30]),
    )
    if protocol == "responses":
        plan.background, plan.withdraws = chance.random() < 0.6, chance.random() < 0.25
        plan.steers = tuple(chance.uniform(0, 2.5) for _ in range(chance.choice([0, 0, 1, 2])))
        plan.stop = chance.uniform(0, 3) if chance.random() < 0.2 else None
    return plan


def light_plan(chance, agent, protocol):
    """One slow tool step, and a user who only reads. It costs under half as much, and faults meet it all the same."""
    background = protocol == "responses" and chance.random() < 0.5
    options = {"options": _LIGHT_TASK, "background": background, "patience": 3, "rereads": False}
    return Plan(agent, protocol, scenario="short", **options)


class FaultRun:
    """Owns the agents, the replicas and the users of one run. `found` is its audit."""

    def __init__(self, servers, http, cluster, store, seed):
        self.found, self.neighbour_got = Audit(), Counter()
        self._servers, self._http, self._cluster, self._store, self._seed = servers, http, cluster, store, seed
        self._running = {}
        self.begun, self.has_enough = 0, False

    async def run(self, turns, rate, fault_every, faults=FAULTS, agents=AGENTS, neighbour=1.0, full=_FULL_TURNS):
        """Gives how often each fault struck."""
        async with contextlib.AsyncExitStack() as stack:
            await self._start_servers(stack, agents)
            mischief = Mischief(self._fleet, self._cluster, self._cut_agents, self._chance("faults"))
            async with asyncio.TaskGroup() as group:
                starting = group.create_task(self._start_users(group, turns, rate, agents, full))
                until_well = functools.partial(self._until_it_keeps_up, group)
                group.create_task(mischief.run(faults, fault_every, lambda: not starting.done(), until_well))
                if neighbour:
                    group.create_task(self._be_hostile(neighbour, starting))
            await self.found.check_store(self._fleet.serving[0])
            await self.found.check_webhooks(self._receiver)
            await self.found.check_agent(self._simulator)
            self.found.check_causes(self._fleet, mischief.strikes)
            self.found.check_logs(self._fleet)
        return mischief.done

    def _chance(self, purpose):
        return random.Random(f"{self._seed} {purpose}")

    async def _start_servers(self, stack, agents):
        self._simulator = simulator = SimulatorControls(self._http, self._servers.simulator(pace=PACE).url)
        self._receiver = await stack.enter_async_context(receiver.receiving())
        routes = [
            {"name": "background", "agent": "background", "upstream": f"{simulator.url}/responses"},
            {"name": "genie", "agent": "genie", "upstream": simulator.url, "match": "genie-*"},
            {"name": hostile.MODEL, "upstream": await stack.enter_async_context(hostile.agent())},
        ]
        self._vendor = None
        if "durable" in agents:
            self._vendor = stack.enter_context(Vendor("durable"))
            self._vendor.play(simulator)
            routes.append({"name": "durable", "agent": "durable", "upstream": self._vendor.url})
        own = {key: OWN_CREDENTIAL[key] for key in ("credentials", "token_env")}
        self._fleet = Fleet(
            self._servers,
            self._http,
            simulator.url,
            match="supervisor",
            routes=[{"match": route["name"]} | own | route for route in routes],
            webhooks=[self._receiver.table()],
            store=self._store | {"key_env": "STORE_KEYS"},
            auth=OWN_CREDENTIAL["auth"],
            environ=OWN_CREDENTIAL["environ"] | receiver.ENVIRON | {"STORE_KEYS": _KEY},
            **own,
        )
        await self._fleet.grow(REPLICAS)

    async def _start_users(self, group, turns, rate, agents, full):
        chance, room, due = self._chance("plans"), asyncio.Semaphore(_MOST_AT_ONCE), time.monotonic()
        for number in itertools.takewhile(lambda _: not self.has_enough, range(turns)):
            self.begun += 1
            agent = agents[number % len(agents)]
            # Each Genie task here has an agent of its own, which no list of tools could name.
            weights = PROTOCOLS | ({"mcp": 0} if agent == "genie" else {})
            [protocol] = chance.choices(list(weights), list(weights.values()))
            plan = (random_plan if chance.random() < full / turns else light_plan)(chance, agent, protocol)
            await room.acquire()
            if number % _LOOK_EVERY == 0:
                await self._until_it_keeps_up(group)
            user = User(self._fleet, f"task-{number}", plan, self._seed, self._simulator)
            group.create_task(self._serve(user)).add_done_callback(lambda _: room.release())
            due = max(due + 1 / rate, time.monotonic() - 1)
            await asyncio.sleep(due - time.monotonic())
            if number % _RECORDS_EVERY == _RECORDS_EVERY - 1:
                group.create_task(self.found.copy_records(self._simulator))
            if number % 1000 == 999:
                click.echo(f"{number + 1} turns begun, broken so far: {self.found.violations!s:.600}", err=True)

    async def _until_it_keeps_up(self, group):
        async with asyncio.timeout(_TURN_WITHIN):
            while not await self._keeps_up(group):
                await asyncio.sleep(_SLOW_REPLY)

    async def _keeps_up(self, group):
        """Whether some replica reads the store quickly."""

        async def read(replica):
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with await replica.request("GET", "/v1/responses/resp_none", timeout=patience) as reply:
                    return reply.status == 404 and time.monotonic() - began < _SLOW_REPLY
            return False

        # A request that is given up costs the replica a connection to the store, so the slow ones are left to end.
        began, patience = time.monotonic(), aiohttp.ClientTimeout(total=30)
        for each in asyncio.as_completed([group.create_task(read(replica)) for replica in self._fleet.serving]):
            if (is_quick := await each) or time.monotonic() - began > _SLOW_REPLY:
                return is_quick
        return False

    async def _serve(self, user):
        self._running[user] = None
        try:
            async with asyncio.timeout(_TURN_WITHIN):
                await user.run()
                await self.found.check_turn(user)
        except* TimeoutError:
            logged = [line["event"] for line in self._fleet.logged(None) if line.get("turn") == user.turn_id]
            self.found.note("turns without an end", user, logged, user.plan, user.events[-1:])
        except* AssertionError as errors:
            self.found.note("replies that no client expects", user, errors.exceptions)
        finally:
            del self._running[user]

    async def _cut_agents(self, share):
        if self._vendor:
            self._vendor.cut_connections()
        on_simulator = [user for user in self._running if user.plan.agent != "durable"]
        for user in on_simulator[:: round(1 / share)]:
            user.agent_was_cut = True
            # A task that has had no request yet is not found.
            async with await self._simulator.request("POST", f"/simulator/tasks/{user.task}/cut"):
                pass

    async def _be_hostile(self, scale, starting):
        chance = self._chance("neighbour")
        while not starting.done():
            self.neighbour_got += await hostile.abuse(lambda: chance.choice(self._fleet.serving).url, "hostile", scale)
            await asyncio.wait([starting], timeout=_NEIGHBOUR_RESTS)
        if crashed := self.neighbour_got[500]:
            self.found.broken["replies that no client expects"].append(f"the hostile owner got {crashed} of HTTP 500")


async def _run_alone(seed, **options):
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster, Servers(folder) as servers:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            run = FaultRun(servers, http, cluster, {"url": cluster.url}, seed)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, setattr, run, "has_enough", True)
            return run, await run.run(**options)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--turns", type=click.IntRange(1), default=2000)
@click.option("--full", type=click.IntRange(0), default=_FULL_TURNS, help="About so many are long. The rest are light.")
@click.option("--seed", default=1)
@click.option("--rate", type=click.FloatRange(0.1), help="New turns a second.  [default: 10, or enough for 15 minutes]")
@click.option("--fault-every", type=click.FloatRange(0.5), default=6.0, help="Mean seconds between faults.")
@click.option("--fault", "faults", type=click.Choice(FAULTS), multiple=True, default=FAULTS, help="Repeatable.")
@click.option("--calm", is_flag=True, help="No faults, so that only the neighbour could harm a turn.")
@click.option("--agent", "agents", type=click.Choice(AGENTS), multiple=True, default=AGENTS, help="Repeatable.")
@click.option("--neighbour", type=click.FloatRange(0, 1), default=1.0, help="Scales the hostile owner. 0 is none.")
def main(turns, seed, rate, faults, calm, **options):
    started, rate, faults = time.monotonic(), rate or max(10, turns / _RUN_WITHIN), () if calm else sorted(set(faults))
    run, struck = uvloop.run(_run_alone(seed, turns=turns, rate=rate, faults=faults, **options))
    click.echo(f"{run.begun} turns, seed {seed}, {time.monotonic() - started:.0f} s")
    ends = {f"Ends on {agent}": run.found.ends_on(agent) for agent in options["agents"]}
    counted = {"Faults": struck, **ends, "Traffic": run.found.counts, "The hostile owner got": run.neighbour_got}
    for title, counts in counted.items():
        click.echo(f"{title}: " + (", ".join(sorted(f"{name} {count}" for name, count in counts.items())) or "none"))
    for promise, cases in run.found.broken.items():
        click.echo(f"{len(cases):6} {promise}")
        for case in cases[:5]:
            click.echo(f"         {case!s:.1000}")
    raise SystemExit(bool(run.found.violations))


if __name__ == "__main__":
    main()
