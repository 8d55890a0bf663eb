"""One instance on SQLite, killed and started again."""

import asyncio
import random

import aiohttp
import pytest

from tests.e2e.steps import begin, ending, final_of
from tests.faults.audit import audit
from tests.faults.run import random_plan
from tests.faults.user import User
from tests.support import wire
from tests.support.well_formed import GAP, assert_well_formed
from tests.support.wire import approval, checkpoint, kinds, message, said


@pytest.mark.parametrize("kills", [2, pytest.param(8, marks=pytest.mark.soak)])
async def test_killed_at_random_moments_no_turn_item_or_steer_is_lost_and_no_tool_runs_twice(
    fleet_of, paced_simulator, kills
):
    simulator, chance = paced_simulator(0.05), random.Random(3)
    fleet = await fleet_of(1, simulator, server={"heartbeat": 1})
    users = []
    async with asyncio.TaskGroup() as group:
        for _ in range(kills):
            for _ in range(6):
                users.append(User(fleet, f"task-{len(users)}", random_plan(chance)))
                group.create_task(users[-1].run())
                await asyncio.sleep(chance.uniform(0, 0.4))
            await users[-1].started.wait()
            await fleet.crash(fleet.serving[0])
    found = await audit(users, fleet, simulator)
    assert found.violations == {}
    assert found.ends["proxy_interrupted"] and found.counts["finished items"]


async def test_a_crash_ends_the_turn_with_its_work_kept_and_continue_builds_on_it(fleet_of, agent):
    fleet = await fleet_of(1, agent)
    stream, call = await begin(fleet.serving[0], agent)
    await fleet.serving[0].steer(stream.id, "Only Europe")
    await call.send(message("Half"), wire.call("c2"))
    await stream.until("response.mcp_call.in_progress")
    api = await fleet.crash(fleet.serving[0])
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.rest()

    rest = await (await api.resume(stream.id, after=stream.events[-1]["sequence_number"])).rest()
    response = assert_well_formed(stream.events + rest, gaps=True)
    assert ending(response) == ("proxy_interrupted", "Half") and rest[-1]["sequence_number"] > GAP
    assert response["longtask"]["never_returned"] == ["c2"] and len(agent.calls) == 1
    assert [(each["text"], each["state"]) for each in response["longtask"]["steering"]] == [("Only Europe", "returned")]

    await api.post(f"/v1/responses/{stream.id}/continue", {"background": True})
    tool = ["function_call", "function_call_output"]
    assert kinds((await agent.next_call()).history) == ["user", *tool, "assistant", *tool, "user"]


async def test_recover_goes_on_after_as_many_crashes_as_it_allows(fleet_of, agent):
    fleet = await fleet_of(1, agent, recover=1)
    stream, _ = await begin(fleet.serving[0], agent, background=True)
    api = await fleet.crash(fleet.serving[0])
    recovery = await agent.next_call()
    assert recovery.history[1:3] == [event["item"] for event in wire.step()]
    assert wire.texts(recovery.history)[-1].startswith("Continue the task")
    await recovery.finish(*said("Whole", "m2"))
    reader = await api.resume(stream.id)
    assert (await reader.final(gaps=True))["status"] == "completed"
    assert [each["code"] for each in wire.notices(reader.events, "recovered")] == ["proxy_interrupted"]

    stream, _ = await begin(api, agent, background=True)
    await fleet.crash(api)
    await agent.next_call()
    api = await fleet.crash(fleet.serving[0])
    assert ending(await final_of(api, stream.id, gaps=True))[0] == "proxy_interrupted"
    assert len(agent.calls) == 4


async def test_a_held_turn_outlives_a_crash_and_a_restart(fleet_of, agent):
    fleet = await fleet_of(1, agent, approvals="hold")
    stream, call = await begin(fleet.serving[0].using("token"), agent)
    await call.finish(message("Half"), approval("ap1"), approval("ap2"))
    await stream.until("waiting")
    api = await fleet.crash(fleet.serving[0])
    await api.using("token").answer(stream.id, "ap1", approve=False)
    api = (await fleet.restart(api)).using("token")
    assert len(agent.calls) == 1
    await api.answer(stream.id, "ap2", approve=True)
    resumed = await agent.next_call()
    assert [item["approve"] for item in resumed.history[-2:]] == [False, True]
    await resumed.finish(wire.result("ap2"), *said("Sent", "m2"))
    assert ending(await final_of(api, stream.id)) == ("completed", "Half")


async def test_a_refused_follow_up_is_sent_again_after_a_crash(fleet_of, agent):
    fleet = await fleet_of(1, agent)
    stream, call = await begin(fleet.serving[0], agent, background=True)
    await call.finish(message("Half"), checkpoint())
    refused = await agent.next_call()
    refused.refuse(429, Retry_After="60")
    await stream.until("retrying")
    api = await fleet.crash(fleet.serving[0])
    again = await agent.next_call()
    assert again.body == refused.body
    await again.finish(*said("Whole"))
    assert ending(await final_of(api, stream.id, gaps=True)) == ("completed", "Half")


async def test_a_client_that_leaves_ends_its_turn_unless_it_is_in_the_background(fleet_of, agent):
    [api] = (await fleet_of(1, agent, abandon_after=0.5)).serving
    background, background_call = await begin(api, agent, background=True)
    background.leave()

    stream, streamed_call = await begin(api, agent)
    stream.leave()
    for body in ({"stream": True}, {}):
        before_headers = asyncio.create_task(api.post("/v1/responses", {"input": "Why?", **body}))
        silent_call = await agent.next_call()
        before_headers.cancel()
        await silent_call.closed_by_proxy()
    await streamed_call.closed_by_proxy()
    response = await final_of(api, stream.id)
    assert ending(response) == ("cancelled", "Half") and "abandon_after" in response["longtask"]["failure"]["detail"]

    await background_call.finish(message("Whole"))
    assert ending(await final_of(api, background.id)) == ("completed", "Whole")
