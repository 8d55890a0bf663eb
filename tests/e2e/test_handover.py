"""A new process takes the port and the SQLite file of one that still has work."""

import asyncio

import openai
import pytest

from tests.e2e.steps import begin, begin_drain, ending, final_of, until_logged
from tests.faults.other_protocols import turn_over_chat, turn_over_websocket
from tests.support import wire
from tests.support.ports import free_port
from tests.support.wire import checkpoint, delta, message, said


async def next_call_streaming(agent):
    call = await agent.next_call()
    await call.send(delta("Half"))
    return call


@pytest.mark.parametrize("flags", [(), ("--replace",)], ids=["after a signal", "replace"])
async def test_the_old_finishes_on_every_front_and_the_new_takes_all_new_work(fleet_of, agent, flags):
    fleet = await fleet_of(1, agent, server={"metrics_port": free_port()})
    [old] = fleet.serving
    stream, call = await begin(old.using("token"), agent, background=True)
    calls = [call]
    others = []
    for talk in (turn_over_chat, turn_over_websocket):
        others.append(asyncio.create_task(talk(old, {"model": "agent"})))
        calls.append(await next_call_streaming(agent))
    stopped, stopped_call = await begin(old, agent)
    if not flags:
        await begin_drain(old)
    new = await fleet.succeed(old, *flags)

    await new.get("/readyz")
    fresh, fresh_call = await begin(new, agent)
    assert [line["turn"] for line in new.logged("turn_started")] == [fresh.id]
    assert ending(await new.stop(stopped.id)) == ("cancelled", "Half")
    await stopped_call.closed_by_proxy()
    await new.using("token").steer(stream.id, "Only Europe")
    await stream.until("steer_pending")

    remote = await new.using("token").resume(stream.id)
    for each in calls:
        await each.finish(delta(" and more"), message("Half and more"), checkpoint())
        await (await agent.next_call()).finish(*said("Whole", "m2"))
    assert await stream.final() == await remote.final() and stream.events == remote.events
    assert wire.streamed_text(remote.events) == "Half and moreWhole"
    for seen in await asyncio.gather(*others):
        assert (seen.ending, seen.text.replace("\n", "")) == ("completed", "Half and moreWhole")
    await old.exited()
    assert old.logged("draining")[0]["turns"] == 4 and not new.logged("turn_taken")
    await fresh_call.finish(message("Half"))
    assert ending(await fresh.final()) == ("completed", "Half")


async def test_an_sdk_with_a_connection_to_the_old_starts_its_turn_on_the_new(fleet_of, agent):
    fleet = await fleet_of(1, agent)
    [old] = fleet.serving
    stream, _ = await begin(old, agent)
    async with openai.AsyncOpenAI(base_url=f"{old.url}/v1", api_key="token", max_retries=0) as client:
        await client.models.list()
        new = await fleet.succeed(old, "--replace")
        response = await client.responses.create(model="agent", input="Why?", background=True)
    assert [line["turn"] for line in new.logged("turn_started")] == [response.id]
    stream.leave()


async def test_a_port_that_is_served_stays_in_use_and_a_successor_that_fails_changes_nothing(fleet_of, agent, servers):
    fleet = await fleet_of(1, agent)
    [old] = fleet.serving
    same_port = {"port": int(old.url.rpartition(":")[2])}
    for store, flags, cause in [
        ("sqlite://", (), "Address already in use"),
        ("sqlite:///longtask.db", (), "in use by another longtask-proxy"),
        ("sqlite:///missing/longtask.db", ("--replace",), "cannot be opened"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            await asyncio.to_thread(servers.proxy, agent.url, server=same_port, store={"url": store}, flags=flags)
    await old.get("/readyz")

    new = await fleet.succeed(old, "--replace")
    await old.exited()
    with pytest.raises(AssertionError, match="Address already in use"):
        await asyncio.to_thread(servers.proxy, agent.url, server=same_port, store={"url": "sqlite://"})
    await new.get("/readyz")


async def test_a_turn_that_nobody_reads_moves_and_one_of_a_killed_process_is_taken(fleet_of, agent):
    fleet = await fleet_of(1, agent)
    [old] = fleet.serving
    moving, moving_call = await begin(old, agent, background=True)
    dying, dying_call = await begin(old, agent, background=True)
    await dying_call.send(message("Half"))
    await dying.until("response.output_item.done")
    moving.leave()
    new = await fleet.succeed(old, "--replace")
    await moving_call.finish(message("Half"), checkpoint())
    await (await agent.next_call()).finish(*said("Whole"))
    assert ending(await final_of(new, moving.id)) == ("completed", "Half")
    assert [line["turn"] for line in new.logged("turn_taken")] == [moving.id]
    old.kill()
    await until_logged(new, "turn_ended")
    assert ending(await final_of(new, dying.id, gaps=True)) == ("proxy_interrupted", "Half")
