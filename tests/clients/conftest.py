import contextlib
import os
import sys
from types import SimpleNamespace

import aiohttp
import pytest
import pytest_asyncio

from proxy.app import listening
from proxy.simulator import Simulator
from tests.support.agent import Agent
from tests.support.configured import in_process

pytest.register_assert_rewrite("tests.clients.apps", "tests.clients.matrix", "tests.clients.recipes")

# Set before any client is imported, and inherited by child processes. A developer's own accounts stay out of it.
for name in list(os.environ):
    if name.startswith(("DATABRICKS_", "MLFLOW_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "OTEL_")):
        del os.environ[name]
os.environ.update(
    DATABRICKS_CONFIG_FILE=os.devnull,
    DO_NOT_TRACK="true",
    LANGSMITH_TRACING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    no_proxy="*",
)

_other_hosts = []


def _refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        _other_hosts.append(arguments[0])
        raise OSError(f"the client tests stay on loopback, and {arguments[0]} was looked up")


sys.addaudithook(_refuse_other_hosts)


@pytest.fixture(autouse=True)
def only_loopback():
    """Libraries swallow the errors of their telemetry, so refusing it is not enough to notice it."""
    yield
    found, _other_hosts[:] = _other_hosts[:], []
    assert not found


@pytest.fixture
async def simulator(start_simulator):
    return await start_simulator(tokens={"token": "ada"})


@pytest.fixture
def gateway(start_proxy, simulator, agent):
    """Starts a proxy where the endpoint `supervisor` is the simulator, and `scripted` is driven by the test."""

    async def start(heartbeat=60, **route):
        scripted = {"name": "scripted", "match": "scripted", "upstream": agent.url, **route}
        return await start_proxy(
            simulator, server={"heartbeat": heartbeat}, match="supervisor", routes=[scripted], **route
        )

    return start


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def shared(tmp_path_factory):
    """One `agent` behind a `quiet` proxy and a `beating` one, for all tests. Each test calls with its own token."""
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        agent = Agent()
        # Databricks' libraries also ask a workspace about itself.
        workspace, scripted = [
            await stack.enter_async_context(listening(each.app, "127.0.0.1", 0)) for each in (Simulator(), agent)
        ]
        routes = [
            {"upstream": workspace, "match": "supervisor"},
            # Without `chat`, a Chat call on Databricks' paths is meant for the workspace, and is relayed.
            {"name": "analyst", "upstream": scripted, "match": "analyst", "chat": True},
        ]

        async def start(heartbeat):
            store = {"url": f"sqlite:///{tmp_path_factory.mktemp('shared')}/longtask.db"}
            server = {"port": 0, "heartbeat": heartbeat, "drain": 0}
            return await in_process(stack, http, store, {}, server=server, routes=routes)

        yield SimpleNamespace(agent=agent, quiet=await start(60), beating=await start(0.01))
