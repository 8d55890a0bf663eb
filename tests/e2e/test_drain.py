"""SIGTERM, on either store."""

import asyncio
import contextlib

import aiohttp
import pytest

from tests.e2e.steps import begin, begin_drain, ending, final_of, until_logged
from tests.faults.audit import audit
from tests.faults.user import Plan, User
from tests.support import wire
from tests.support.fleet import OWN_CREDENTIAL
from tests.support.wire import approval, checkpoint, message, said

UNHURRIED = {"drain": 100}


async def test_foreground_turns_finish_and_background_turns_go_on_after_the_restart(fleet_of, agent, either_store):
    fleet = await fleet_of(1, agent, store=either_store, server=UNHURRIED)
    [old] = fleet.serving
    foreground, foreground_call = await begin(old, agent)
    background, background_call = await begin(old, agent, background=True)
    stopped, _ = await begin(old, agent)
    background.leave()
    await begin_drain(old)
    assert (await old.post("/v1/responses", {"input": "More"}, expect=503))["error_code"] == "shutting_down"
    await old.get("/healthz")
    assert ending(await old.stop(stopped.id)) == ("cancelled", "Half")

    await old.steer(background.id, "Only Europe")
    await background_call.finish(message("Half"), checkpoint())
    await foreground_call.finish(message("Half"), checkpoint())
    await (await agent.next_call()).finish(*said("Whole"))
    assert ending(await foreground.final()) == ("completed", "Half")
    await old.exited()
    assert len(agent.calls) == 4

    new = await fleet.replace(old)
    moved = await agent.next_call()
    assert wire.kinds(moved.history)[-3:] == ["task_continue_request", "task_continue_response", "user"]
    await moved.finish(*said("Whole"))
    response = await final_of(new, background.id)
    assert ending(response) == ("completed", "Half") and response["longtask"]["steering"][0]["state"] == "read"


async def test_a_turn_on_its_callers_token_waits_for_the_owners_next_request(fleet_of, agent, either_store):
    fleet = await fleet_of(1, agent, store=either_store, server=UNHURRIED)
    [old] = fleet.serving
    stream, call = await begin(old.using("token"), agent, background=True)
    await begin_drain(old)
    await call.finish(message("Half"), checkpoint())
    assert (await stream.until("waiting"))["longtask"]["waiting_for"] == "credential"
    await old.exited()

    new = await fleet.replace(old)
    await new.using("another's").get(f"/v1/responses/{stream.id}", expect=404)
    assert len(agent.calls) == 1
    await new.using("token").turn(stream.id)
    moved = await agent.next_call()
    assert moved.headers["Authorization"] == "Bearer token"
    await moved.finish(*said("Whole"))
    assert ending(await final_of(new.using("token"), stream.id)) == ("completed", "Half")


@pytest.mark.parametrize("second_signal", [False, True])
async def test_what_outlasts_the_drain_is_interrupted_and_every_reader_is_told(
    fleet_of, agent, either_store, second_signal
):
    server = UNHURRIED if second_signal else {"drain": 0.3}
    fleet = await fleet_of(1, agent, store=either_store, server=server, approvals="hold")
    [old] = fleet.serving
    running, call = await begin(old, agent)
    held, held_call = await begin(old, agent)
    await held_call.finish(message("Half"), approval())
    await held.until("waiting")
    old.terminate()
    if second_signal:
        await until_logged(old, "draining")
        old.terminate()
    assert ending(await running.final()) == ("proxy_interrupted", "Half")
    await call.closed_by_proxy()
    assert (await held.until("error"))["code"] == "stream_interrupted"
    with pytest.raises(aiohttp.ClientPayloadError):
        await held.rest()
    await old.exited()

    new = await fleet.replace(old)
    assert await final_of(new, running.id) == running.events[-1]["response"]
    assert (await new.turn(held.id))["longtask"]["waiting_for"] == "answers"


async def test_a_reader_on_a_draining_instance_follows_its_turn_to_the_next(fleet_of, agent, postgres_store):
    old, _ = (await fleet_of(2, agent, store=postgres_store, server=UNHURRIED)).serving
    stream, call = await begin(old, agent, background=True)
    await begin_drain(old)
    await call.finish(message("Half"), checkpoint())
    await (await agent.next_call()).finish(*said("Whole"))
    assert wire.texts((await stream.final())["output"]) == ["Half", "Whole"]
    await old.exited()
    assert (len(old.logged("turn_released")), old.logged("turn_ended")) == (1, [])


async def test_readers_of_newer_turns_do_not_keep_a_drain_from_ending(fleet_of, agent, postgres_store):
    old, other = (await fleet_of(2, agent, store=postgres_store)).serving
    stream, call = await begin(old, agent)
    await begin_drain(old)
    newer, _ = await begin(other, agent)
    assert (await old.get(f"/v1/responses/{newer.id}?stream=true", 503))["error_code"] == "shutting_down"
    await call.finish(*said("Whole"))
    assert (await stream.final())["status"] == "completed"
    await old.exited()


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("long_turns", "short_turns"), [(6, 1), pytest.param(100, 12, marks=pytest.mark.soak)])
async def test_a_rolling_restart_of_three_replicas_completes_every_turn(
    fleet_of, paced_simulator, postgres_store, long_turns, short_turns
):
    simulator = paced_simulator(0)
    fleet = await fleet_of(3, simulator, store=postgres_store, server=UNHURRIED, **OWN_CREDENTIAL)
    # Each restart finds every background turn held in a segment, with more segments to come.
    holds = [f"tool:{segment}" for segment in (1, 2, 3)]
    long_plan = Plan(options={"segments": 4, "steps": 1, "deltas": 5, "hold": holds}, cut_rate=0.1, patience=120)
    short_plan = Plan(options={"segments": 2, "steps": 1, "deltas": 5, "hold": "tool"}, background=False, patience=120)
    background = [User(fleet, f"background-{n}", long_plan) for n in range(long_turns)]
    users = list(background)
    async with asyncio.TaskGroup() as group:
        for user in background:
            group.create_task(user.run())
        for old in list(fleet.serving):
            foreground = [User(fleet, f"foreground-{len(users) + n}", short_plan) for n in range(short_turns)]
            users += foreground
            for user in foreground:
                group.create_task(user.run())
            for user in background + foreground:
                await simulator.wait(user.task, "holding&timeout=120")
            with contextlib.suppress(aiohttp.ClientError):
                await begin_drain(old)
            for user in background + foreground:
                await simulator.release(user.task)
            await fleet.replace(old)
        for old in fleet.ever_started[:3]:
            await old.exited()
    found = await audit(users, fleet, simulator)
    assert (found.violations, found.ends) == ({}, {"completed": long_turns + 3 * short_turns})
    assert found.counts["taken up"] >= long_turns and not found.counts["taken by force"]
    assert found.counts["tool runs"] == long_turns * 4 + 3 * short_turns * 2
