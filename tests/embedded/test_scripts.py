"""`proxy.start` in programs of their own, where nothing of the tests' set-up hides what it does to a process."""

import asyncio
import json
import signal
import socket
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.support.processes import ROOT, clean_environ

# It starts a background turn that the agent holds, with no SDK, whose import would take most of the test's time.
BEGIN = """
import json, select, sys, urllib.request
import proxy

def begin(gateway):
    options = {"simulator": {"task": "task", "hold": "tool"}}
    body = json.dumps({"input": "Why?", "background": True, "stream": True, "custom_inputs": options})
    for line in urllib.request.urlopen(gateway.url + "/v1/responses", body.encode()):
        if b"mcp_call.in_progress" in line:
            break
    # Only once the reply is closed: Python drops a Ctrl-C that lands in a finalizer.
    print("begun", flush=True)
"""
WAITING = """
with proxy.start(sys.argv[1], agent="background") as gateway:
    begin(gateway)
    while True:
        select.select([], [], [], 0.1)
"""
UNTOUCHED = """
import sys
import proxy
assert not {"aiohttp", "asyncio", "pydantic", "proxy.app"} & sys.modules.keys()

import asyncio, logging, signal, prometheus_client, structlog

def set_up():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    counter = prometheus_client.Counter("own", "The program's own.", registry=None)
    series = [sample.name for sample in counter.collect()[0].samples]
    logs = (logging.root.level, logging.root.handlers[:], structlog.is_configured())
    return handlers, series, logs, type(asyncio.get_event_loop_policy())

before = set_up()
with proxy.start(sys.argv[1]) as gateway:
    begin(gateway)
    assert set_up() == before
assert set_up() == before

logging.basicConfig(level=logging.INFO, stream=sys.stdout)
with proxy.start(sys.argv[1]) as gateway:
    urllib.request.urlopen(gateway.url + "/v1/responses", b'{"input": "A quick one"}').read()
"""


@pytest.fixture
def python(stack, tmp_path):
    async def start(code, *arguments, **environ):
        how = {"cwd": tmp_path, "env": clean_environ(**environ), "stdout": PIPE, "stderr": PIPE}
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, *arguments, **how)
        stack.push_async_callback(process.wait)
        stack.callback(lambda: process.returncode is None and process.kill())
        return process

    return start


async def ending(process):
    out, err = (each.decode() for each in await process.communicate())
    return process.returncode, out, err


async def test_the_program_keeps_its_set_up_and_gets_log_lines_only_if_it_asks(python, simulator):
    status, out, err = await ending(await python(BEGIN + UNTOUCHED, simulator.url))
    first, *logged = out.splitlines()
    assert (status, first, err) == (0, "begun", "")
    assert logged[0].startswith("INFO:longtask_proxy:event='turn_started'")
    assert sum("turn_started" in line for line in logged) == 1


async def test_ctrl_c_in_the_block_reaches_the_agents_cancel(python, simulator):
    process = await python(BEGIN + WAITING, f"{simulator.url}/responses")
    await process.stdout.readline()
    process.send_signal(signal.SIGINT)
    status, _, err = await ending(process)
    assert status == -signal.SIGINT and err.count("Traceback") == 1 and err.endswith("KeyboardInterrupt\n")
    assert (await simulator.wait("task", "cancelled"))["cancels"] == 1


async def test_a_program_that_never_closes_it_still_exits_and_stops_its_turn(python, simulator):
    code = "begin(proxy.start(sys.argv[1], agent='background', store='sqlite:///turns.db'))"
    assert await ending(await python(BEGIN + code, f"{simulator.url}/responses")) == (0, "begun\n", "")
    assert (await simulator.wait("task", "cancelled"))["cancels"] == 1


async def test_ctrl_c_ends_a_start_that_waits_for_its_store(python):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/none"
        process = await python("import proxy, sys; proxy.start('http://127.0.0.1:1', store=sys.argv[1])", store)
        silent.setblocking(False)
        connection, _ = await asyncio.get_running_loop().sock_accept(silent)
        with connection:
            process.send_signal(signal.SIGINT)
            status, _, err = await ending(process)
    assert status == -signal.SIGINT and err.count("Traceback") == 1


async def test_the_readmes_example(python, simulator, tmp_path):
    code = (ROOT / "README.md").read_text().split("```python\n")[1].partition("```")[0]
    code = code.replace('"https://example.cloud.databricks.com"', json.dumps(simulator.url))
    status, out, err = await ending(await python(f"token = 'any'\n{code}"))
    assert (status, err, out.count("All figures are simulated")) == (0, "", 1) and not list(tmp_path.iterdir())
