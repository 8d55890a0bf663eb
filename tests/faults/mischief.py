"""The faults of a fault run, in a seeded order."""

import asyncio
import itertools
import math
import time
from collections import Counter
from dataclasses import dataclass, field

FAULTS = ("kill", "long freeze", "short freeze", "store cut", "restart", "agent cut")
_FREEZE_SECONDS = {"long freeze": 14, "short freeze": 3}
# A cut at the agent takes this share of the connections to the simulator, and all of those to the vendor's server.
_SHARE_CUT = 0.3


@dataclass
class Strike:
    replica: object
    began_at: float = field(default_factory=time.monotonic)
    ended_at: float = math.inf


class Mischief:
    """Faults overlap, but a replica suffers one at a time and one replica is always spared."""

    def __init__(self, fleet, cluster, cut_agents, chance):
        self.done = Counter()
        self.strikes = []
        self._fleet, self._cluster, self._cut_agents, self._chance = fleet, cluster, cut_agents, chance
        self._most_hurt = len(fleet.serving) - 1
        self._hurt = set()

    async def run(self, faults, every, goes_on, until_well):
        """Strike while `goes_on()`, and at least once with each fault. Each strike first awaits `until_well()`."""
        if not faults:
            return
        kinds = itertools.chain.from_iterable(self._chance.sample(faults, len(faults)) for _ in itertools.count())
        async with asyncio.TaskGroup() as striking:
            while goes_on() or len(self.done) < len(faults):
                kind, pick = next(kinds), self._chance.random()
                await asyncio.sleep(every * self._chance.uniform(0.5, 1.5))
                await until_well()
                self.done[kind] += 1
                if kind == "store cut":
                    await self._cluster.cut_connections()
                elif kind == "agent cut":
                    await self._cut_agents(_SHARE_CUT)
                else:
                    while len(self._hurt) >= self._most_hurt:
                        await asyncio.sleep(0.1)
                    well = [each for each in self._fleet.serving if each not in self._hurt]
                    victim = well[int(pick * len(well))]
                    self._hurt.add(victim)
                    striking.create_task(self._strike(kind, victim))

    async def _strike(self, kind, victim):
        strike = Strike(victim)
        # A deploy is no excuse for a turn that breaks off.
        if kind != "restart":
            self.strikes.append(strike)
        if kind == "kill":
            await self._fleet.crash(victim)
        elif kind == "restart":
            await self._fleet.restart(victim)
        else:
            victim.freeze()
            await asyncio.sleep(_FREEZE_SECONDS[kind])
            victim.wake()
        strike.ended_at = time.monotonic()
        self._hurt.remove(victim)
