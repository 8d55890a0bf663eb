import asyncio
import signal

import pytest
from aiohttp import web

from proxy.config.route import Route
from tests.cli.doctoring import Screen, refusal
from tests.support import wire
from tests.support.forking import running
from tests.support.processes import clean_environ

GENIE_ID = "01f0" + "0" * 28


async def test_a_background_turn_is_cut_once_and_read_on(doctor, workspace):
    screen = await doctor(f"{workspace.url}/responses", agent="background", prompt="A long one")
    assert screen.passed and screen.says("Kind", "ok", "background mode") and screen.says("Reattach", "ok")
    assert "through a cut connection too" in screen.text and "long_task" not in screen.text
    (task,) = (await workspace.get("/simulator/tasks")).values()
    assert task["runs"] == len(task["cursors"]) == 1


async def test_a_server_with_background_mode_is_named_with_its_setting(doctor, workspace):
    screen = await doctor(f"{workspace.url}/responses")
    assert screen.passed and screen.says("Kind", "warn", 'agent = "background"')
    screen = await doctor(f"{workspace.url}/responses", agent="durable")
    assert not screen.passed and screen.says("Kind", "FAIL", 'agent = "background"')
    assert await workspace.get("/simulator/tasks") == {}


@pytest.mark.parametrize(
    ("agent", "mark"), [("supervisor", "ok"), ("genie", "ok"), ("durable", "FAIL"), ("background", "FAIL")]
)
async def test_which_kinds_suit_a_workspace(doctor, workspace, agent, mark):
    assert (await doctor(workspace, agent=agent)).says("Kind", mark)


@pytest.mark.parametrize(
    ("status", "body", "mark", "said"),
    [
        (404, {"detail": "Response not found"}, "ok", "background mode"),
        (404, {"error": {"message": "Response with id 'resp_1' not found."}}, "ok", "background mode"),
        (404, {"detail": "Not Found"}, "FAIL", "no sign"),
        (404, {"error": "No route for GET /responses/resp_1"}, "FAIL", "no sign"),
        (501, {"detail": "Response retrieval requires a database configuration."}, "FAIL", "its database"),
    ],
)
async def test_how_a_server_says_that_it_has_no_such_response(doctor, mock, status, body, mark, said):
    server = mock(get=lambda call: web.json_response(body, status=status))
    assert (await doctor(f"{server.url}/invocations?v=2", agent="background")).says("Kind", mark, said)
    last = server.calls[-1].path
    assert last.startswith("/responses/resp_") and last.endswith("?v=2")


async def test_a_server_that_numbers_its_events_and_keeps_none_fails_the_cut(doctor, mock):
    async def stream(call):
        await call.send(wire.created() | {"sequence_number": 0})
        # Pieces that arrive together are read as one.
        for number in range(1, 1000):
            await asyncio.sleep(0.02)
            if call.left.is_set() or call.request.transport is None:
                return
            await call.send(wire.delta("a") | {"sequence_number": number})

    server = mock(stream, refusal(404, "none"))
    screen = await doctor(f"{server.url}/responses", agent="background", prompt="Why?")
    assert not screen.passed and screen.says("Reattach", "FAIL", 'agent = "supervisor"')


async def test_genie_agents_are_listed_recognised_and_run(doctor, workspace):
    assert (await doctor(workspace, endpoint=None, agent="genie")).says("Endpoint", "--", GENIE_ID, "Regional revenue")
    assert (await doctor(workspace, endpoint=GENIE_ID)).says("Kind", "FAIL", 'agent = "genie"')
    page = await doctor(f"{workspace.url}/genie/rooms/{GENIE_ID}?o=1")
    assert page.passed and page.says("Endpoint", "ok", "Regional revenue")
    screen = await doctor(workspace, endpoint=GENIE_ID, agent="genie", prompt="A quick one")
    assert screen.passed and screen.says("Endpoint", "ok", "Regional revenue") and screen.says("Turn", "ok")
    bad_id = await doctor(workspace, endpoint="my agent", agent="genie", prompt="Why?")
    assert not bad_id.passed and bad_id.says("Turn", "FAIL", "id of a Genie agent")


async def test_the_named_workspace_is_asked_whose_the_token_is(doctor, mock, workspace):
    app = mock()
    screen = await doctor(f"{app.url}/responses", auth={"workspace": workspace.url})
    assert screen.says("Credential", "ok", "ann") and not any("scim" in call.path for call in app.calls)


async def test_every_probe_names_the_routes_workspace(doctor, mock):
    host = mock()
    await doctor(f"{host.url}?o=123")
    assert {call.headers.get("X-Databricks-Workspace-Id") for call in host.calls} == {"123"}


async def test_an_app_needs_a_token_and_a_workspace_that_knows_it(doctor, mock, monkeypatch):
    monkeypatch.setattr(Route, "on_apps", True)
    app = mock()
    assert (await doctor(app, agent="durable", token_env=None)).says("Credential", "FAIL", "OAuth")
    assert (await doctor(app, agent="durable")).says("Ownership", "warn", "auth.workspace")


async def test_ctrl_c_reaches_a_background_agents_cancel(start_simulator, stack):
    simulator = await start_simulator(pace=1)
    arguments = ["doctor", "--agent", "background", "--upstream", f"{simulator.url}/responses", "--prompt", "Why?"]
    process = await stack.enter_async_context(running(*arguments, environ=clean_environ()))
    await process.stderr.readuntil(b"reattached")
    process.send_signal(signal.SIGINT)
    assert Screen(None, (await process.communicate())[0].decode()).says("Turn", "--", "stopped")
    (task,) = (await simulator.get("/simulator/tasks")).values()
    assert (task["cancels"], task["running"]) == (1, 0)
