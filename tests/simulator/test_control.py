import asyncio

import aiohttp
import pytest
from aiohttp import web

from proxy.simulator import Simulator
from tests.simulator.agent_client import PATH, Agent, body, user

ASK = [user("Analyse revenue")]


@pytest.fixture
async def agent():
    # A plain runner, because aiohttp's test server would cancel abandoned handlers on the simulator's behalf.
    runner = web.AppRunner(Simulator().app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(f"http://127.0.0.1:{runner.addresses[0][1]}") as http:
        yield Agent(http)
    await runner.cleanup()


async def test_holds_are_released_one_by_one(agent):
    runs_at = {"headers:1": 0, "text:1": 0, "tool:1": 1, "step:2": 3, "checkpoint:2": 4, "end:3": 6}
    task = asyncio.create_task(agent.run(ASK, hold=[point.removesuffix(":1") for point in runs_at]))
    for point, runs in runs_at.items():
        stats = await agent.wait("holding")
        assert (stats["holding"], len(stats["tool_runs"]), stats["finished"]) == (point, runs, False)
        await agent.http.post("/simulator/tasks/t/release")
    await task
    stats = await agent.wait("finished")
    assert (stats["closed_at"], stats["open_connections"]) == (None, 0)
    assert stats["user_messages"] == ["Analyse revenue"]


@pytest.mark.parametrize("silence", [{"hold": "tool"}, {"delay": 3600}])
async def test_a_client_that_leaves_a_silent_stream_stops_the_work(agent, silence):
    response = await agent.post(ASK, **silence)
    await response.content.readuntil(b"function_call")
    response.close()
    stats = await agent.wait("closed")
    assert (stats["tool_runs"], stats["open_connections"], stats["holding"]) == ({"1": 1}, 0, None)


async def test_a_hold_happens_once(agent):
    (await agent.post(ASK, hold="text")).close()
    await agent.wait("closed")
    await agent.run(ASK, hold="text")
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_a_wait_times_out_and_leaves_no_task(agent):
    assert (await agent.http.get("/simulator/tasks/t/wait?until=finished&timeout=0.01")).status == 408
    assert (await agent.http.get("/simulator/tasks/t")).status == 404
    assert await (await agent.http.get("/simulator/tasks")).json() == {}


async def test_each_reply_has_a_request_id_of_its_own(aiohttp_client):
    agent = await Agent.start(aiohttp_client)
    accepted = await agent.http.post(PATH, json=body([user("short")]))
    refused = await agent.http.post(PATH, json={})
    assert f'"databricks_request_id":"{accepted.headers["X-Request-Id"]}"' in await accepted.text()
    assert refused.status == 400 and refused.headers["X-Request-Id"] != accepted.headers["X-Request-Id"]
