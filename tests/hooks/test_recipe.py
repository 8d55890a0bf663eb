"""The files of examples/unattended, as a user runs them."""

import asyncio
import subprocess
import sys

from tests.support.api import eventually
from tests.support.ports import free_port
from tests.support.processes import ROOT, Server, clean_environ
from tests.support.receiver import SECRET

EXAMPLE = ROOT / "examples" / "unattended"


async def test_fifty_tasks_end_in_files_after_their_script_has_left(start_simulator, servers, http, tmp_path):
    simulator, port = await start_simulator(tokens={"token": "ann"}), free_port()
    environ = {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
        "OPENAI_API_KEY": "token",
        "OPENAI_WEBHOOK_SECRET": SECRET,
    }
    here = {"cwd": tmp_path, "environ": environ}
    receiver = servers.enter_context(Server(0, command=[sys.executable, EXAMPLE / "receiver.py"], **here))
    # Only the ports differ from the example's.
    (tmp_path / "proxy.toml").write_text(
        (EXAMPLE / "proxy.toml").read_text().replace("http://127.0.0.1:9000", receiver.url)
    )
    servers.enter_context(
        Server("serve", "--config", "proxy.toml", "--upstream", simulator.url, "--port", port, forked=True, **here)
    )
    script = [sys.executable, EXAMPLE / "start_tasks.py"]
    started = await asyncio.to_thread(subprocess.check_output, script, env=clean_environ(**environ), text=True)

    async def all_saved():
        saved = {each.stem: each.read_text() for each in (tmp_path / "answers").iterdir()}
        return len(saved) == 50 and all(saved.values()) and saved

    answers = await eventually(all_saved, 60)
    assert answers.keys() == {line.split()[0] for line in started.splitlines()}
    assert all(each.startswith("completed\n") and "revenue" in each.lower() for each in answers.values())
    assert "You approved publishing" in answers["dashboard"]
    assert (await http.post(receiver.url, json={"data": {"id": "resp_unsigned"}})).status == 400
    assert receiver.log == ""
