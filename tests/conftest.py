import contextlib
import gc
import os
import secrets
import signal

import aiohttp
import pytest
import structlog
from hypothesis import HealthCheck, settings

from proxy.app import listening, running
from proxy.config.settings import Settings
from proxy.logs import logger
from proxy.simulator import Simulator
from tests.support import postgres
from tests.support.agent import Agent
from tests.support.api import Api, SimulatorControls
from tests.support.processes import Servers
from tests.support.stores import laid_out

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=30)
settings.load_profile("quick")
# As under the command, and so that `capture_logs` sees the lines.
logger.follow_structlog()
# structlog's default takes a second to draw one traceback.
structlog.configure(processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()])
# At the usual threshold, the collector is a fifth of the time that collecting the tests takes.
gc.set_threshold(100_000)
# A script's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--store",
        choices=["sqlite", "postgres"],
        default="sqlite",
        help="the store of in-process proxies; postgres runs only the tests that start one",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--store") == "postgres":
        config.hook.pytest_deselected(items=[item for item in items if "store_settings" not in item.fixturenames])
        items[:] = [item for item in items if "store_settings" in item.fixturenames]


def pytest_collection_finish():
    # The SDKs' types are a great many objects, and each full collection would walk through all of them.
    gc.freeze()


@pytest.fixture(scope="session")
def missing():
    """Call with how to get a program that is not installed. It skips the test, or in CI fails it."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def cluster(missing):
    if not postgres.programs_folder():
        missing(postgres.HOW_TO_GET_IT)
    with postgres.Cluster(fsync=False) as started:
        yield started


@pytest.fixture
def postgres_store(cluster):
    """`[store]` settings for an empty schema."""
    return {"url": cluster.url, "schema": f"test_{secrets.token_hex(6)}"}


@pytest.fixture
def store_settings(request, tmp_path):
    if request.config.getoption("--store") == "postgres":
        return request.getfixturevalue("postgres_store")
    return {"url": f"sqlite:///{tmp_path}/longtask.db"}


@pytest.fixture
async def stack(monkeypatch):
    """It closes before patches are undone."""
    async with contextlib.AsyncExitStack() as exits:
        yield exits


@pytest.fixture
async def http():
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=None)
    async with aiohttp.ClientSession(
        connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield session


@pytest.fixture
async def agent(stack):
    scripted = Agent()
    scripted.url = await stack.enter_async_context(listening(scripted.app, "127.0.0.1", 0))
    return scripted


@pytest.fixture
def start_simulator(stack, http):
    async def start(**options):
        return SimulatorControls(
            http, await stack.enter_async_context(listening(Simulator(**options).app, "127.0.0.1", 0))
        )

    return start


@pytest.fixture
async def simulator(start_simulator):
    return await start_simulator()


@pytest.fixture
def start_proxy(stack, http, store_settings, monkeypatch):
    """Starts a proxy in this process. The Api that it gives has the `proxy`, and `shut_down()`."""

    async def start(upstream, *, server=None, store=None, auth=None, limits=None, environ=None, routes=(), **route):
        given = {
            "server": {"port": 0} | (server or {}),
            "store": store if "url" in (store or {}) else await laid_out(store_settings) | (store or {}),
            "auth": auth or {},
            "limits": limits or {},
            "routes": [{"upstream": getattr(upstream, "url", upstream), **route}, *routes],
        }
        own = await stack.enter_async_context(contextlib.AsyncExitStack())
        proxy = await own.enter_async_context(running(Settings.model_validate(given), environ or {}))
        # Once the test is over, nobody answers the cancels that a shutdown sends.
        stack.callback(monkeypatch.setattr, "proxy.runtime.instance.CLOSING_TIME", 0.1)
        api = Api(http, proxy.url)
        api.proxy, api.shut_down = proxy, own.aclose
        return api

    return start


@pytest.fixture
def servers(tmp_path):
    """Starts real processes."""
    with Servers(tmp_path, forked=True) as started:
        yield started
