"""MCP's official client for TypeScript, and its package for the Tasks extension."""

import asyncio
import json
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from tests.support.api import eventually

VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
both_versions = pytest.mark.parametrize("mode", VERSIONS)


def start(api, *arguments):
    script = Path(__file__).with_name("mcp.js")
    return asyncio.create_subprocess_exec("node", script, f"{api.url}/mcp", *arguments, stdin=PIPE, stdout=PIPE)


async def seen_by(api, mode, *arguments):
    seen = json.loads((await (await start(api, mode, *arguments)).communicate(b""))[0])
    assert seen["version"] == VERSIONS[mode]
    return seen, seen["result"]["content"][0]["text"]


@both_versions
async def test_a_task_that_takes_many_calls(start_proxy, start_simulator, mode):
    api = await start_proxy(await start_simulator(pace=0.1), server={"mcp_wait": 0.2})
    seen, text = await seen_by(api, mode, "A long task")
    assert "All figures are simulated" in text and seen["progress"] > 3 and not seen["result"]["isError"]


@both_versions
async def test_an_approval_with_and_without_forms(start_proxy, simulator, mode):
    api = await start_proxy(simulator)
    seen, text = await seen_by(api, mode, "Ask for my approval", "forms")
    assert seen["forms"] == 1 and "All figures are simulated" in text
    seen, text = await seen_by(api, mode, "Ask for my approval again")
    assert f"/playground/#{seen['result']['structuredContent']['id']}" in text


@pytest.mark.parametrize(("question", "flags"), [("A long task", []), ("Ask for my approval", ["forms"])])
async def test_tasks(start_proxy, simulator, question, flags):
    seen, text = await seen_by(await start_proxy(simulator), "auto", question, "tasks", *flags)
    assert "All figures are simulated" in text and "tasks/get" in seen["methods"]
    assert seen["forms"] == seen["methods"].count("tasks/update") == len(flags)


@both_versions
async def test_cancelling_stops_the_turn(start_proxy, agent, mode):
    api = (await start_proxy(agent)).using("token")

    async def is_cancelled():
        return (await api.get("/v1/responses?status=cancelled"))["data"]

    node = await start(api, mode, "Why?", "cancel")
    try:
        await eventually(is_cancelled)
    finally:
        await node.communicate(b"")
