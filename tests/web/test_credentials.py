"""A route's own credential."""

import asyncio
import os

import pytest
from aiohttp import web

from proxy.app import listening
from proxy.config.settings import ConfigError
from proxy.simulator import Simulator
from tests.support import wire
from tests.support.api import CLOSED, INSIDER, SimulatorControls, scenario

OWN_TOKEN = {"credentials": "token", "token_env": "T", "match": "mas-*", "environ": {"T": "the-routes-own"}}
SIGN_IN = {"credentials": "databricks", "match": "*"}


@pytest.fixture
def start_proxy(start_proxy):
    async def closed(upstream, **settings):
        return (await start_proxy(upstream, auth=CLOSED, **settings)).using(**INSIDER)

    return closed


@pytest.fixture
def service_principal(monkeypatch, tmp_path):
    """databricks-sdk reads the process's own variables. These leave it no way to sign in but the simulator's."""
    for name in [each for each in os.environ if each.startswith(("DATABRICKS_", "ARM_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "databrickscfg").touch()
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "databrickscfg"))
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "oauth-m2m")
    monkeypatch.setenv("DATABRICKS_CLIENT_ID", "simulator-client")
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", "simulator-secret")


@pytest.mark.parametrize("value", ["the-routes-own", "Bearer the-routes-own\n"])
async def test_a_token_replaces_the_callers_on_every_segment(agent, start_proxy, value):
    api = await start_proxy(agent, **OWN_TOKEN | {"environ": {"T": value}})
    await api.using("the-callers", Cookie="a=the-callers", X_Trace="kept").start(model="mas-1")
    await (await agent.next_call()).finish(*wire.step(), wire.checkpoint())
    await agent.next_call()
    for call in agent.calls:
        assert (call.headers["Authorization"], call.headers["X-Trace"]) == ("Bearer the-routes-own", "kept")
        assert "the-callers" not in str(call.headers)


async def test_it_is_not_lent_to_an_endpoint_that_only_the_body_names(agent, start_proxy):
    api = await start_proxy(f"{agent.url}/serving-endpoints/responses", **OWN_TOKEN)
    body = {"input": [wire.user("Why?")], "model": "payroll", "background": True}
    await api.post("/serving-endpoints/mas-1/invocations", body)
    assert (await agent.next_call()).body["model"] == "mas-1"


async def test_a_refusal_that_quotes_it_does_not_show_it_to_the_caller(agent, start_proxy):
    api = await start_proxy(agent, **OWN_TOKEN)
    asking = asyncio.create_task(api.request("POST", "/v1/responses", {"input": "Why?", "model": "mas-1"}))
    for _ in range(2):
        (await agent.next_call()).refuse(403, "the-routes-own has expired", X_Refused="Bearer the-routes-own")
    reply = await asking
    assert reply.status == 403 and "the-routes-own" not in f"{reply.headers}{await reply.text()}"
    assert len(agent.calls) == 2


@pytest.mark.parametrize("environ", [{}, {"T": " "}, {"T": "two\nlines"}])
async def test_a_missing_token_stops_the_start(agent, start_proxy, environ):
    with pytest.raises(ConfigError, match="variable T must be set"):
        await start_proxy(agent, **OWN_TOKEN | {"environ": environ})


async def test_the_sdk_signs_in_once_and_again_when_its_token_is_refused(
    start_simulator, start_proxy, service_principal
):
    workspace = await start_simulator(tokens={})
    stream = await (await start_proxy(workspace, **SIGN_IN)).using("ann").stream(**scenario(hold="checkpoint:2"))
    await workspace.wait("task", "holding")
    await workspace.delete("/simulator/oauth-tokens")
    await workspace.release("task")
    assert (await stream.final())["status"] == "completed"
    task = await workspace.task("task")
    first, second = dict.fromkeys(task["tokens"])
    assert task["tokens"] == [first, first, first, second] and task["statuses"] == [200, 200, 403, 200]
    assert set(task["tool_runs"].values()) == {1}


async def test_a_profile_says_how_to_sign_in(start_simulator, start_proxy, service_principal, monkeypatch, tmp_path):
    workspace = await start_simulator(tokens={"from-the-profile": "ann"})
    (tmp_path / "databrickscfg").write_text(f"[work]\nhost = {workspace.url}\ntoken = from-the-profile\n")
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")
    stream = await (await start_proxy(workspace, profile="work", **SIGN_IN)).stream(**scenario("short"))
    assert (await stream.final())["status"] == "completed"


async def test_a_failed_sign_in_is_named_without_the_secret(
    start_simulator, start_proxy, service_principal, monkeypatch
):
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", "a-wrong-secret")
    workspace = await start_simulator(tokens={})
    error = await (await start_proxy(workspace, **SIGN_IN)).post("/v1/responses", {"input": "Why?"}, expect=400)
    assert error["error_code"] == "agent_access_denied" and "invalid_client" in error["message"]
    assert "a-wrong-secret" not in str(error) and await workspace.get("/simulator/tasks") == {}


BLIPS = {
    "429": lambda request: web.json_response({"error": "slow_down"}, status=429),
    "a gateway's page": lambda request: web.Response(status=503, text="<h1>Later</h1>", content_type="text/html"),
    "a page called JSON": lambda request: web.Response(status=502, text="<h1>", content_type="application/json"),
    "no body": lambda request: web.Response(status=503),
    "a reset": lambda request: request.transport.close() or web.Response(),
}


@pytest.mark.parametrize("blip", BLIPS.values(), ids=BLIPS)
async def test_a_token_endpoint_that_fails_once_ends_no_task(stack, http, start_proxy, service_principal, blip):
    """It fails at the first sign-in, and again when the token has to be replaced."""
    asked = []

    @web.middleware
    async def every_other_fails(request, handler):
        if request.path == "/oidc/v1/token":
            asked.append(request)
            if len(asked) % 2:
                return blip(request)
        return await handler(request)

    app = Simulator(tokens={}).app
    app.middlewares.append(every_other_fails)
    workspace = SimulatorControls(http, await stack.enter_async_context(listening(app, "127.0.0.1", 0)))
    api = await start_proxy(workspace, **SIGN_IN)
    stream = await api.resume(await api.start(**scenario(hold="checkpoint:2")))
    await stream.until("continued")
    await workspace.wait("task", "holding")
    await workspace.delete("/simulator/oauth-tokens")
    await workspace.release("task")
    assert (await stream.final())["status"] == "completed" and len(asked) == 4
    assert (await workspace.task("task"))["statuses"] == [200, 200, 403, 200]
