"""`@ag-ui/client`, which checks the order of events: straight to the proxy, and through CopilotKit's runtime."""

import asyncio
import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import wire
from tests.support.ag_ui import APPROVED
from tests.support.api import scenario

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]
FOLDER = Path(__file__).with_name("node")
ANSWER = "All figures are simulated"


@pytest.fixture(scope="module")
def installed(missing):
    if not shutil.which("npm"):
        missing("npm is not installed: apt-get install nodejs npm")
    with (FOLDER / "package.json").open() as wanted:
        fcntl.flock(wanted, fcntl.LOCK_EX)
        quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
        subprocess.run(["npm", "install", "--prefer-offline", *quiet], cwd=FOLDER, check=True)


@pytest.fixture(params=["direct", "copilotkit"])
def talk(request, installed):
    async def talked(api, *steps):
        environ = os.environ | {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "true"}
        arguments = FOLDER / "talk.js", request.param, f"{api.url}/ag-ui/supervisor", json.dumps(steps)
        node = await asyncio.create_subprocess_exec("node", *arguments, stdout=subprocess.PIPE, env=environ)
        seen = json.loads((await node.communicate())[0].splitlines()[-1])
        # The runtime's own are about its set-up.
        assert not [each for each in seen["warnings"] if not each.startswith("[CopilotKit]")]
        return seen["runs"]

    return talked


async def turns_of(api):
    return (await api.using("ann").get("/v1/responses?order=asc"))["data"]


async def test_sub_agents_interrupts_and_a_failure_on_one_thread(talk, start_proxy, simulator):
    api = await start_proxy(simulator)
    asking = {"say": "Will you ask for my approval?"}
    steps = {"say": "A long task"}, asking, {"payload": APPROVED}, asking, {"payload": {"approved": False}}
    long, asked, granted, _, denied, failed = await talk(api, *steps, {"say": "Is there an error?"})
    assert ANSWER in long["last"]["result"] and long["last"]["result"] in long["messages"][-1]["content"]
    assert "SUBAGENT_FINISHED" in long["types"] and any("subagentRunId" in each for each in long["messages"])
    (interrupt,) = asked["last"]["outcome"]["interrupts"]
    assert [each.get("toolCallId") for each in granted["messages"]].count(interrupt["toolCallId"]) == 1
    assert granted["last"]["result"] != denied["last"]["result"]
    assert (failed["last"]["type"], failed["last"]["code"]) == ("RUN_ERROR", "agent_error")
    assert not any("history_cut" in turn["longtask"]["history_edits"] for turn in await turns_of(api))


async def test_a_clients_own_tool(talk, start_proxy, agent):
    tools = {"tools": [{"name": "pick_color", "description": "Asks the page", "parameters": {"type": "object"}}]}
    talking = asyncio.create_task(
        talk(await start_proxy(agent), {"say": "Why?"} | tools, {"toolResult": "teal"} | tools)
    )
    thought = {"type": "response.reasoning_summary_text.delta", "item_id": "r1", "delta": "Hm."}
    await (await agent.next_call()).finish(thought, *wire.step(), wire.call("c2", "pick_color"))
    call = await agent.next_call()
    await call.finish(*wire.said("Teal."))
    first, second = await talking
    assert second["last"]["result"] == "Teal." and "REASONING_END" in first["types"]
    assert [each["output"] for each in call.history if "output" in each] == ["42", "teal"]


@pytest.mark.parametrize("how", ["cancel", "stop"])
async def test_stop_and_the_next_message(talk, start_proxy, simulator, how):
    """`stop` is the client's own button, which only hangs up."""
    api = await start_proxy(simulator)
    held = {"say": "Why?", "onText": how, "forwardedProps": scenario("short", hold="text")}
    stopped, after = await talk(api, held, {"say": "A quick answer"})
    assert "result" not in stopped["last"] and ANSWER in after["last"]["result"]
    assert how == "stop" or stopped["last"]["outcome"] == {"type": "cancelled"}
    assert [turn["status"] for turn in await turns_of(api)] == ["cancelled", "completed"]


async def test_a_reload_in_mid_turn(talk, start_proxy, start_simulator):
    api = await start_proxy(await start_simulator(pace=0.1))
    (run,) = await talk(api, {"say": "A long task", "onText": "reload"})
    (turn,) = await turns_of(api)
    said = [each["content"] for each in run["messages"] if each["role"] == "assistant" and each.get("content")]
    stored = [text.lstrip() for text in wire.texts(turn["output"]) if not text.startswith("<name>")]
    assert [text.partition("\n\n- [")[0] for text in said] == stored
    assert ANSWER in run["last"]["result"]
