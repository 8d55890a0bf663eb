"""`proxy.start` in this process. Its thread blocks no test, and the agent has a process of its own."""

import asyncio
import socket
import threading
from urllib.parse import urlsplit

import pytest
from openai import AsyncOpenAI, BadRequestError, OpenAI

import proxy
from proxy.config.settings import ConfigError
from proxy.store.database import StoreSetupError
from tests.support.api import Api, SimulatorControls, scenario
from tests.support.processes import Servers


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("simulator"), forked=True) as servers:
        yield servers.simulator().url


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def client_of(gateway, kind=OpenAI):
    return kind(base_url=gateway.url + "/v1", api_key="token")


def ask(gateway, **body):
    with client_of(gateway) as client:
        return client.responses.create(model="supervisor", input="Why did revenue slow?", **body)


def listens(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(gateway.url).port)) == 0


def test_a_long_task_ends_and_nothing_is_left(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("LONGTASK_STORE", "sqlite:///from-a-variable.db")
    threads = set(threading.enumerate())
    with proxy.start(workspace) as gateway:
        response = ask(gateway)
    assert (response.status, response.longtask["segments"]) == ("completed", 3)
    assert not listens(gateway) and set(threading.enumerate()) <= threads and not list(tmp_path.iterdir())
    gateway.close()
    assert repr(gateway) == f"<longtask-proxy at {gateway.url}, closed>"


async def test_it_runs_beside_an_event_loop(workspace):
    with proxy.start(workspace) as gateway:
        async with client_of(gateway, AsyncOpenAI) as client:
            assert (await client.responses.create(model="supervisor", input="A quick one")).status == "completed"
        # This blocks the test's loop, as a cell does a notebook's.
        assert ask(gateway).status == "completed"


def test_two_at_once_and_one_after_them_each_have_their_own_settings(workspace):
    with proxy.start(workspace) as first:
        with proxy.start(workspace, max_segments=2) as second, pytest.raises(BadRequestError, match="limit for one"):
            ask(second)
        assert ask(first).status == "completed"
    with proxy.start(workspace) as third:
        assert ask(third).status == "completed"


@pytest.mark.parametrize(
    ("agent", "path", "until"), [("supervisor", "", "closed"), ("background", "/responses", "cancelled")]
)
async def test_close_stops_a_turn_and_a_named_store_keeps_it(workspace, http, agent, path, until):
    simulator = SimulatorControls(http, workspace)
    settings = {"agent": agent, "store": "sqlite:///turns.db"}
    with proxy.start(workspace + path, **settings) as gateway:
        stream = await Api(http, gateway.url).stream(background=True, **scenario(task=agent, hold="tool"))
        await stream.until("response.mcp_call.in_progress")
    assert (await stream.final(gaps=True))["status"] == "cancelled"
    assert (await simulator.wait(agent, until))["requests"] == 1
    with proxy.start(workspace + path, **settings) as gateway:
        turn = await Api(http, gateway.url).turn(stream.id)
    assert turn["status"] == "cancelled" and turn["output"]


def test_a_servers_file_gives_its_routes_but_not_its_address_or_store(workspace, tmp_path):
    config = tmp_path / "proxy.toml"
    server = '[server]\nhost = "0.0.0.0"\nport = 1\nmetrics_port = 2\n'
    store = '[store]\nurl = "postgresql://127.0.0.1:1/none"\nschema = "fleet"\n'
    config.write_text(f'{server}{store}[[routes]]\nname = "mine"\nupstream = "{workspace}"\nmax_segments = 1\n')
    with proxy.start(config="proxy.toml", max_segments=3) as gateway:
        status = ask(gateway).longtask
    assert gateway.url.startswith("http://127.0.0.1:") and (status["route"], status["segments"]) == ("mine", 3)
    assert list(tmp_path.iterdir()) == [config]


def test_a_routes_own_credential_needs_a_closed_proxy_here_too(workspace, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", "own")
    monkeypatch.setenv("MY_KEY", "token")
    own = {"match": "*", "credentials": "token", "token_env": "AGENT_TOKEN"}
    with pytest.raises(ConfigError, match="would lend its credential"):
        proxy.start(workspace, **own)
    with proxy.start(workspace, auth={"identity": "keys", "keys": [{"name": "me", "key_env": "MY_KEY"}]}, **own) as it:
        assert ask(it).longtask["owner"] == "me"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"upstream": None}, "the workspace or the agent's URL"),
        ({"upstream": ""}, "upstream="),
        ({"max_segmnts": 2}, "did you mean max_segments"),
        ({"max_segments": 0}, "max_segments="),
        ({"store": "turns.db"}, "store=.*sqlite:///FILE"),
        ({"config": "none.toml"}, "none.toml: cannot be read"),
        ({"store": "sqlite:///proxy.toml/turns.db"}, "cannot be opened"),
    ],
)
def test_a_mistake_raises_in_the_caller_and_leaves_no_thread(given, said, tmp_path):
    (tmp_path / "proxy.toml").touch()
    threads = set(threading.enumerate())
    with pytest.raises((ConfigError, StoreSetupError), match=said):
        proxy.start(**{"upstream": "http://127.0.0.1:1"} | given)
    assert [each.name for each in set(threading.enumerate()) - threads] == []


def test_a_store_in_use_is_refused_and_its_user_goes_on(workspace):
    with proxy.start(workspace, store="sqlite:///turns.db") as first:
        with pytest.raises(StoreSetupError, match="in use"):
            proxy.start(workspace, store="sqlite:///turns.db")
        assert ask(first).status == "completed"


async def test_it_can_be_started_and_closed_on_other_threads(workspace):
    gateway = await asyncio.to_thread(proxy.start, workspace)
    assert listens(gateway)
    await asyncio.gather(*(asyncio.to_thread(gateway.close) for _ in range(2)))
    assert not listens(gateway)
