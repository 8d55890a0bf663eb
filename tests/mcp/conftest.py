import pytest


@pytest.fixture
def anns(start_proxy, agent):
    """Starts a proxy before the scripted agent, and gives its API as Ann calls it."""

    async def started(mcp_wait=600, **settings):
        server = {"mcp_wait": mcp_wait} | settings.pop("server", {})
        return (await start_proxy(agent, server=server, **settings)).using("ann")

    return started
