"""Each kind of agent, playing the simulator's tasks. `durable` is the vendor's own server."""

import pytest

from tests.support.api import scenario
from tests.vendors.conftest import durable, shared_vendor

__all__ = ["durable", "shared_vendor"]

GENIE_ID = "01ef"


class Kind:
    def __init__(self, name, simulator, start_proxy, vendor=None):
        self.name, self.simulator, self.vendor, self._start_proxy = name, simulator, vendor, start_proxy
        self.url = {"background": f"{simulator.url}/v1/responses", "durable": vendor and vendor.url}.get(
            name, simulator.url
        )
        self.route = {"agent": name} | ({"endpoint": GENIE_ID} if name == "genie" else {})
        if vendor:
            vendor.play(simulator)

    async def proxy(self, **settings):
        return await self._start_proxy(self.url, **self.route, **settings)

    async def playing(self, name="short", task="task", **options):
        """Body keys that choose the task. A Genie agent is sent none, so it is told beforehand."""
        chosen = scenario(name, task, **options)
        if self.name != "genie":
            return chosen
        await self.simulator.post(f"/simulator/genie/{GENIE_ID}", chosen["custom_inputs"]["simulator"])
        return {}

    async def cut_connections(self):
        if self.vendor:
            self.vendor.cut_connections()
        else:
            await self.simulator.post("/simulator/cut")


@pytest.fixture(params=["supervisor", "background", "durable", "genie"])
def kind(request, simulator, start_proxy):
    vendor = request.getfixturevalue("durable") if request.param == "durable" else None
    return Kind(request.param, simulator, start_proxy, vendor)


def only(*names):
    return pytest.mark.parametrize("kind", names, indirect=True)
