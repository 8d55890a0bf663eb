"""SIGHUP, on the real command."""

import asyncio
import json
import os
import pty
import signal
import subprocess

from tests.support import wire
from tests.support.api import Api, eventually
from tests.support.configured import as_process
from tests.support.processes import COMMAND, Server, clean_environ, toml_of


async def test_a_hang_up_reads_the_file_again_and_a_mistake_changes_nothing(agent, servers, http):
    server = as_process(servers, {}, routes=[{"upstream": f"{agent.url}/old"}])
    api, new = Api(http, server.url), server.tables | {"routes": [{"upstream": f"{agent.url}/new"}]}

    async def hang_up(text):
        seen = len(server.log)
        server.config.write_text(text) if text else server.config.unlink()
        server.signal(signal.SIGHUP)

        async def outcome():
            return [line for line in server.log[seen:].splitlines() if '"reload' in line]

        logged = json.loads((await eventually(outcome))[0])
        await api.start()
        return logged["event"], str(logged.get("problems") or logged["changed"]), (await agent.next_call()).path

    stream = await api.stream(background=True)
    running = await agent.next_call()
    for text, key in [
        (toml_of(new) + "max_segments = 0", "routes[0].max_segments"),
        (toml_of(new | {"store": {"keep_turns": 5}}), "store.keep_turns"),
        ("[[routes", "is not valid TOML"),
        (None, "cannot be read"),
    ]:
        event, said, path = await hang_up(text)
        assert (event, path) == ("reload_refused", "/old") and key in said
    assert await hang_up(toml_of(new)) == ("reloaded", "['routes']", "/new")
    await running.finish(*wire.said("Done"))
    assert (await stream.final())["status"] == "completed"


async def test_without_a_file_it_drains_even_though_the_terminal_is_gone(agent, http, tmp_path):
    terminal, errors = pty.openpty()
    command = [*COMMAND, "serve", "--upstream", agent.url, "--port", "0"]
    # Under nohup, the tests ignore the signal, and a child would inherit that. It inherits no handler.
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        process = subprocess.Popen(
            command, cwd=tmp_path, env=clean_environ(), stdout=subprocess.PIPE, stderr=errors, text=True
        )
    finally:
        signal.signal(signal.SIGHUP, before)
    with process:
        try:
            api = Api(http, process.stdout.readline().split()[-1])
            stream = await api.stream(background=True)
            call = await agent.next_call()
            os.close(terminal)
            os.close(errors)
            process.send_signal(signal.SIGHUP)

            async def draining():
                return (await api.request("GET", "/readyz")).status == 503

            await eventually(draining)
            await call.finish(*wire.said("Done"))
            assert (await stream.final())["status"] == "completed"
            assert await asyncio.to_thread(process.wait, 30) == 0
        finally:
            process.kill()


async def test_under_nohup_it_goes_on(simulator, http, tmp_path):
    arguments = ("serve", "--upstream", simulator.url, "--port", 0)
    with Server(*arguments, command=["nohup", *COMMAND], cwd=tmp_path) as server:
        server.signal(signal.SIGHUP)
        assert (await (await Api(http, server.url).stream("A quick one")).final())["status"] == "completed"
        assert "draining" not in server.log
