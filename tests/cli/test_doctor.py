import asyncio
import signal
import socket

import click
import pytest
from aiohttp import web

from proxy.cli.diagnosis import asking, verdicts
from proxy.cli.diagnosis.examination import Examination
from proxy.config.route import Route
from proxy.config.settings import Settings
from tests.cli.doctoring import TOKEN, Screen, refusal
from tests.support import wire
from tests.support.api import CLOSED
from tests.support.forking import running
from tests.support.processes import clean_environ


async def test_without_a_prompt_the_agent_is_never_called(doctor, workspace):
    screen = await doctor(workspace)
    assert screen.passed and screen.says("Address", "ok") and screen.says("Credential", "ok", "ann")
    assert screen.says("Endpoint", "ok", "ready") and screen.says("Streaming, long_task", "--", "not tried")
    assert await workspace.get("/simulator/tasks") == {}


async def test_without_a_name_the_agents_are_listed_and_none_is_picked(doctor, workspace):
    screen = await doctor(workspace, endpoint=None)
    assert screen.says("Endpoint", "--", "supervisor") and "databricks-simulated-chat" not in screen.text
    with pytest.raises(click.UsageError, match="--prompt needs --endpoint"):
        await doctor(workspace, endpoint=None, prompt="Why?")


async def test_a_long_task_shows_which_assumptions_held_in_one_screen(doctor, workspace):
    screen = await doctor(workspace, prompt="A long one", steer="Be brief")
    assert screen.passed and "long tasks included" in screen.text
    assert screen.says("Streaming", "ok") and screen.says("long_task", "ok", "input: 2")
    assert screen.says("After a checkpoint", "ok", "[DONE]") and screen.says("Several checkpoints", "ok", "2")
    assert screen.says("Steer at checkpoint", "ok") and screen.says("Error shape", "--") and screen.says("Stop", "--")
    assert len(screen.text.splitlines()) <= 24 and max(map(len, screen.text.splitlines())) <= 120
    (task,) = (await workspace.get("/simulator/tasks")).values()
    assert set(task["tool_runs"].values()) == {1} and set(task["tokens"]) == {TOKEN}


async def test_a_short_task_proves_nothing_about_checkpoints(doctor, workspace):
    screen = await doctor(workspace, prompt="A quick one")
    assert screen.passed and screen.says("long_task", "--", "no checkpoint") and "has not been tried" in screen.text
    assert "held" not in screen.text


@pytest.mark.parametrize(("prompt", "mark"), [("Ask for approval", "ok"), ("cut", "FAIL")])
async def test_nothing_is_approved_or_repeated_whatever_the_route_says(doctor, workspace, prompt, mark):
    assert (await doctor(workspace, prompt=prompt, recover=3, approvals="hold")).says("Turn", mark)
    assert [task["requests"] for task in (await workspace.get("/simulator/tasks")).values()] == [1]


async def test_the_history_key_that_it_advises_works(doctor, start_simulator):
    strict = await start_simulator(history_key="messages")
    screen = await doctor(strict, token_env=None, prompt="A long one")
    assert not screen.passed and screen.says("Turn", "FAIL", 'history_key = "messages"')
    assert screen.says("Error shape", "ok", "HTTP 400", "error_code")
    assert (await doctor(strict, token_env=None, prompt="Another long one", history_key="messages")).passed


async def test_a_route_that_turns_long_task_off_is_named(doctor, workspace):
    assert (await doctor(workspace, prompt="A long one", long_task=False)).says("long_task", "warn", "long_task = true")


async def test_a_routes_own_credential_is_the_one_tried(doctor, workspace):
    own = {"credentials": "token", "token_env": "ANNS_TOKEN", "match": "super*"}
    settings = Settings(auth=CLOSED, routes=[{"upstream": workspace.url, **own}])
    assert await Examination(settings, "supervisor", None, "A quick one", None).passes()
    assert not await Examination(settings, "other", None, None, None).passes()


async def test_a_refused_token_fails(doctor, start_simulator):
    workspace = await start_simulator(tokens={})
    screen = await doctor(workspace, auth={"identity": "databricks"})
    assert not screen.passed and screen.says("Endpoint", "FAIL", "403", "CAN QUERY")
    assert screen.says("Ownership", "warn", "refreshed")
    assert (await doctor(workspace, prompt="Why?")).says("Turn", "FAIL", "agent_access_denied", "CAN QUERY")


async def test_a_token_that_may_only_query_passes_by_its_turn(doctor, mock):
    endpoint = mock(wire.said("Hi"), get=lambda call: refusal(403, "scope"))
    assert (await doctor(endpoint, prompt="Why?")).passed


@pytest.mark.parametrize("on_databricks", [True, False])
async def test_databricks_token_goes_only_to_a_databricks_host(doctor, mock, monkeypatch, on_databricks):
    monkeypatch.setenv("DATABRICKS_TOKEN", TOKEN)
    monkeypatch.setattr(Route, "on_databricks", on_databricks)
    endpoint = mock()
    await doctor(endpoint, token_env=None)
    assert any("Authorization" in call.headers for call in endpoint.calls) == on_databricks


async def test_a_host_that_is_down_or_silent_fails_at_the_address(doctor, agent, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        screen = await doctor(f"127.0.0.1:{unused.getsockname()[1]}", prompt="Why?")
    assert not screen.passed and screen.says("Address", "FAIL", "connection refused")
    assert (await doctor(agent.url.replace("http", "https"))).says("Address", "FAIL", "TLS", "http://")
    monkeypatch.setattr(asking, "TIMEOUT", 0.05)
    assert (await doctor(agent)).says("Address", "FAIL", "no answer")


async def test_a_pasted_page_or_base_url_gets_the_right_address(doctor, mock):
    url = mock().url
    page = await doctor(f"{url}/ml/endpoints/mas-1-endpoint/overview?o=123")
    assert page.says("Route", "ok", f"{url}, endpoint")
    assert (await doctor(f"{url}/v1")).says("Address", "ok", "turns go to /v1/responses")
    assert (await doctor(f"{url}/agent")).says("Address", "warn", "exactly /agent")


@pytest.mark.parametrize(
    ("reply", "mark", "said"),
    [
        (lambda: web.Response(text="<h1>Sign in</h1>", content_type="text/html"), "FAIL", "a web page"),
        (lambda: web.Response(status=302, headers={"Location": "/login?next=1"}), "FAIL", "redirect to /login)"),
        (lambda: refusal(404, "none", "RESOURCE_DOES_NOT_EXIST"), "FAIL", "there is no supervisor"),
        (lambda: web.json_response({"state": {"ready": "NOT_READY"}}), "FAIL", "not ready"),
        (lambda: web.json_response({"task": "llm/v1/chat"}), "warn", "llm/v1/chat"),
        (lambda: web.json_response([1]), "--", "does not describe"),
    ],
)
async def test_what_the_host_says_of_the_endpoint(doctor, mock, reply, mark, said):
    endpoint = mock(get=lambda call: reply())
    screen = await doctor(endpoint)
    assert screen.says("Endpoint", mark, said) and screen.passed == (mark != "FAIL")
    assert {call.request.method for call in endpoint.calls} == {"GET"}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda: web.json_response({"output": []}), "that can stream"),
        (lambda: refusal(400, "unknown field long_task"), "long_task = false"),
        (lambda: refusal(404, "none"), "check the endpoint's name"),
        (lambda: [b"data: {oops\n\n"], "not JSON"),
        (list, "agent_no_answer"),
    ],
)
async def test_a_broken_turn_says_what_to_change(doctor, mock, reply, said):
    screen = await doctor(mock(reply()), prompt="Why?")
    assert not screen.passed and screen.says("Turn", "FAIL", said)


async def test_assumptions_that_did_not_hold_are_reported(doctor, mock):
    first, second = [wire.checkpoint(), wire.message("More")], [*wire.step(), wire.checkpoint("continue_2")]
    endpoint = mock(first, refusal(400, "no steers"), second, web.Response(status=400, text="no"))
    screen = await doctor(endpoint, prompt="Why?", steer="Be brief")
    for topic in ("After a checkpoint", "Steer at checkpoint", "Several checkpoints", "Error shape"):
        assert screen.says(topic, "warn", "did not hold")


async def test_an_approval_with_a_checkpoint_is_seen_and_not_answered(doctor, mock):
    screen = await doctor(mock([wire.approval(), wire.checkpoint()]), prompt="Why?")
    assert screen.says("Approval, checkpoint", "ok") and screen.says("Turn", "ok", "asking for an approval")


async def test_a_stream_that_arrives_all_at_once_is_suspected_of_buffering(doctor, mock, monkeypatch):
    monkeypatch.setattr(verdicts, "_BURST_WAIT", 0)
    monkeypatch.setattr(verdicts, "_BURST_SECONDS", 60)
    screen = await doctor(mock([wire.delta("a")] * 30), prompt="Why?")
    assert screen.says("Streaming", "warn", "buffering")


async def test_an_endpoints_words_cannot_show_the_token_or_drive_the_terminal(doctor, mock):
    noise = "\x07\r\x9b bad {} " + "x " * 5000
    screen = await doctor(mock(get=lambda call: refusal(401, noise.format(call.headers.get("Authorization")))))
    assert screen.says("Credential", "FAIL", "[redacted]") and len(screen.text.splitlines()) <= 24
    assert TOKEN not in screen.text and screen.text.replace("\n", "").isprintable()


def test_the_command_exits_by_what_it_found_and_leaves_no_file(servers, run_command, tmp_path):
    arguments = ("doctor", "--upstream", servers.simulator("--token", f"{TOKEN}=ann").url, "--endpoint", "supervisor")
    ended = run_command(*arguments, "--token-env", "T", "--prompt", "A long one", T=TOKEN)
    assert ended.returncode == 0 and "long tasks included" in ended.stdout and not list(tmp_path.iterdir())
    assert run_command(*arguments).returncode == 1
    unset = run_command(*arguments, "--token-env", "T")
    assert unset.returncode == 2 and "variable T must be set" in unset.stderr


async def test_ctrl_c_stops_the_turn_and_still_reports(mock, stack):
    started = asyncio.Queue()

    async def hang(call):
        await call.send(wire.delta("Hi"))
        started.put_nowait(call)

    arguments = ["doctor", "--upstream", f"{mock(hang).url}/responses", "--prompt", "Why?"]
    process = await stack.enter_async_context(running(*arguments, environ=clean_environ()))
    call = await started.get()
    process.send_signal(signal.SIGINT)
    await call.closed_by_proxy()
    assert Screen(None, (await process.communicate())[0].decode()).says("Turn", "--", "stopped")
