import json
import os
import pty
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from proxy.simulator import story
from tests.support.api import Api, scenario
from tests.support.processes import COMMAND, Server, clean_environ

# No request is made in the tests that name it.
UPSTREAM = ("--upstream", "127.0.0.1:1")


def logged(server):
    return [json.loads(line) for line in server.log.splitlines()]


def whole_output(server):
    """Reads the banner to its last line first, so that the signal finds a running proxy."""
    while "Metrics" not in server.output:
        server.output += server.process.stdout.readline()
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    return server.output + server.process.stdout.read()


async def test_an_upstream_alone_serves_the_main_job_and_says_what_is_stored(simulator, http, tmp_path):
    with Server("serve", "--upstream", simulator.url, "--port", 0, cwd=tmp_path) as server:
        stream = await Api(http, server.url).stream("A secret question", **scenario())
        assert (await stream.final())["longtask"]["segments"] == 3
        banner = whole_output(server)
        lines = logged(server)
    addresses = (simulator.url, f"{server.url}/playground/", f"{server.url}/mcp")
    for said in (*addresses, str(tmp_path / "longtask.db"), "turns for 7 d"):
        assert said in banner
    of_the_turn = [line for line in lines if line.get("turn") == stream.id]
    assert (of_the_turn[0]["event"], of_the_turn[-1]["event"]) == ("turn_started", "turn_ended")
    assert all(line.keys() >= {"event", "level", "timestamp"} for line in lines) and lines[-1]["event"] == "stopped"
    assert "secret" not in str(lines)


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    (tmp_path / "a.toml").write_text(
        '[server]\nport = 1\n[store]\nurl = "sqlite:///file.db"\nkeep_turns = 120\n[[routes]]\nupstream = "localhost:1"'
    )
    environ = {"LONGTASK_CONFIG": "a.toml", "LONGTASK_STORE": "sqlite:///variable.db", "LONGTASK_PORT": "2"}
    with Server("serve", "--port", 0, cwd=tmp_path, environ=environ, forked=True) as server:
        banner = whole_output(server)
    assert "variable.db" in banner and "turns for 2 min" in banner and int(server.url.rpartition(":")[2]) > 2


@pytest.mark.parametrize(
    ("arguments", "environ", "status", "cause"),
    [
        ((), {}, 2, "give --upstream URL"),
        (("--upstream", "htps://example.com"), {}, 2, "--upstream: routes[0].upstream: write an http or https"),
        (("--config", "none.toml"), {}, 2, "none.toml: cannot be read"),
        (UPSTREAM, {"LONGTASK_SERVER_HEARTBEAT": "15s"}, 2, "LONGTASK_SERVER_HEARTBEAT: server.heartbeat: write a"),
        ((*UPSTREAM, "--host", "local..host"), {}, 1, "cannot listen on local..host"),
        ((*UPSTREAM, "--store", "sqlite:////dev/null/x.db"), {}, 1, "cannot be opened"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(run_command, arguments, environ, status, cause):
    ended = run_command("serve", "--port", 0, *arguments, **environ)
    assert ended.returncode == status and cause in ended.stderr and not ended.stdout


def test_a_missing_secret_is_named_before_anything_is_created(run_command, tmp_path):
    route = 'upstream = "localhost:1"\nmatch = "*"\ncredentials = "token"\ntoken_env = "NO_SUCH_TOKEN"'
    (tmp_path / "a.toml").write_text(f'[[routes]]\n{route}\n[auth]\nidentity = "databricks"\nallow = ["ann"]')
    ended = run_command("serve", "--config", "a.toml", "--port", 0)
    assert ended.returncode == 2 and "NO_SUCH_TOKEN must be set" in ended.stderr
    assert not (tmp_path / "longtask.db").exists()


@pytest.mark.parametrize("command", [("serve", *UPSTREAM), ("demo",)])
def test_a_taken_port_is_named(run_command, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = run_command(*command, "--port", port)
    assert ended.returncode == 1 and f"127.0.0.1:{port}: Address already in use" in ended.stderr


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_NOFILE"), reason="another process's limits cannot be read here")
@pytest.mark.parametrize(("max_turns", "warnings"), [(100, []), (1000, [(500, 200)])])
def test_the_open_file_limit_is_raised_or_reported(tmp_path, max_turns, warnings):
    limited = {"forked": True, "open_files": (200, 500)}
    environ = {"LONGTASK_SERVER_MAX_TURNS": str(max_turns)}
    with Server("serve", *UPSTREAM, "--port", 0, cwd=tmp_path, environ=environ, **limited) as server:
        assert psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE) == (500, 500)
        low = [line for line in logged(server) if line["event"] == "open_file_limit_low"]
    assert [(line["limit"], line["turns_that_fit"]) for line in low] == warnings


async def test_a_second_signal_cuts_the_drain_short(simulator, servers, http):
    server = servers.proxy(simulator.url, server={"drain": 600})
    api = Api(http, server.url)
    stream = await api.stream(**scenario(hold="tool"))
    server.signal(signal.SIGINT)
    while (await api.request("GET", "/readyz")).status == 200:
        pass
    server.signal(signal.SIGINT)
    assert (await stream.final())["longtask"]["failure"]["code"] == "proxy_interrupted"
    assert server.wait() == 0


def test_logs_on_a_terminal_are_not_json():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "serve", *UPSTREAM, "--port", "0", "--store", "sqlite://"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=clean_environ()) as process:
        process.stdout.readline()
        process.terminate()
        process.communicate()
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "draining" in shown and "{" not in shown


def test_starting_imports_nothing_that_only_other_commands_or_extras_need():
    program = "import sys, proxy.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"proxy.simulator", "proxy.cli.diagnosis", "asyncpg", "databricks", "ag_ui", "markdown_it"} & set(loaded)


async def test_the_demo_shows_a_stitched_turn_and_leaves_no_file(http, tmp_path):
    # A company's HTTP proxy must not come between the demo's own parts.
    with Server(
        "demo", cwd=tmp_path, environ={"http_proxy": "http://127.0.0.1:1", "no_proxy": ""}, forked=True
    ) as demo:
        assert "segment 3" in demo.output and "The agent got 3." in demo.output and "<name>" not in demo.output
        before, after = demo.output.split("\n-- the connection was cut; the proxy read on from the agent's log --\n")
        assert (before + after).count(story.BEFORE_FAULT) == 1 > before.count(story.BEFORE_FAULT)
        assert "The turn outlived the cut." in after
        assert f"{demo.url}/playground/" in demo.output and f"curl -N {demo.url}" in demo.process.stdout.readline()
        assert f"{demo.url}/mcp" in demo.process.stdout.readline()
        stream = await Api(http, demo.url).stream(**scenario("short", pace=0))
        assert (await stream.final())["status"] == "completed"
        demo.signal(signal.SIGINT)
        assert demo.wait() == 0 and not demo.log
    assert not list(tmp_path.iterdir())
