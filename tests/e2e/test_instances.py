"""Two instances on PostgreSQL: everything works through the one that did not start the turn."""

import asyncio

import pytest

from tests.e2e.steps import begin, ending, final_of, text_stored, until_logged
from tests.support import wire
from tests.support.wire import approval, checkpoint, delta, message, said


@pytest.fixture
def pair(fleet_of, agent, postgres_store):
    async def start(**settings):
        return (await fleet_of(2, agent, store=postgres_store, **settings)).serving

    return start


async def test_stream_steer_and_withdraw(pair, agent):
    holder, other = await pair()
    stream, call = await begin(holder, agent)
    remote = await other.resume(stream.id)
    await remote.until("response.output_text.delta")
    assert wire.texts((await other.turn(stream.id))["output"]) == ["Half"]

    regretted = await other.steer(stream.id, "Only Asia")
    await stream.until("steer_pending")
    assert (await other.delete(f"/v1/responses/{stream.id}/steer/{regretted['id']}"))["state"] == "withdrawn"
    await stream.until("steer_withdrawn")
    await other.steer(stream.id, "Only Europe")
    await holder.steer(stream.id, "In euros")
    await call.finish(message("Half"), checkpoint())
    follow_up = await agent.next_call()
    assert wire.texts(follow_up.history) == ["Why?", "Half", "Only Europe\nIn euros"]

    await follow_up.send(*wire.step("c2"))
    await remote.until("response.output_item.done")
    await other.steer(stream.id, "Now", at="step")
    await follow_up.closed_by_proxy()
    await (await agent.next_call()).finish(*said("Whole"))
    assert ending(await remote.final()) == ("completed", "Half")
    assert remote.events == await stream.rest()


async def test_stop(pair, agent):
    holder, other = await pair()
    stream, call = await begin(holder, agent)
    remote = await other.resume(stream.id)
    response = await other.stop(stream.id)
    await call.closed_by_proxy()
    assert response == await stream.final(gaps=True) == await remote.final(gaps=True)
    assert (ending(response), len(agent.calls)) == (("cancelled", "Half"), 1)


async def test_answers_on_both_instances_at_once_resume_the_turn_once(pair, agent):
    first, second = await pair(approvals="hold")
    stream, call = await begin(first, agent)
    await call.finish(message("Half"), approval("ap1"))
    await stream.until("waiting")
    await second.answer(stream.id, "ap1", approve=True)
    await (await agent.next_call()).finish(wire.result("ap1"), approval("ap2"), approval("ap3"))
    await stream.until("waiting")
    await asyncio.gather(
        *(api.answer(stream.id, ask, approve=True) for api in (first, second) for ask in ("ap2", "ap3"))
    )
    await (await agent.next_call()).finish(wire.result("ap2"), wire.result("ap3"), *said("Sent"))
    assert (ending(await stream.final()), len(agent.calls)) == (("completed", "Half"), 3)


async def test_one_idempotency_key_on_both_instances_makes_one_turn(pair, agent):
    apis = [api.using(Idempotency_Key="once") for api in await pair()]
    [turn_id] = set(await asyncio.gather(*(api.start() for api in apis * 3)))
    await (await agent.next_call()).finish(*said("Whole"))
    assert (ending(await final_of(apis[1], turn_id)), len(agent.calls)) == (("completed", "Whole"), 1)


async def test_a_reader_on_the_other_instance_keeps_a_turn_until_it_leaves(pair, agent):
    holder, other = await pair(abandon_after=2)
    followed, followed_call = await begin(holder, agent)
    remote = await other.resume(followed.id)
    followed.leave()
    # Two turns abandoned one after the other are the clock.
    for _ in range(2):
        alone, alone_call = await begin(holder, agent)
        alone.leave()
        await alone_call.closed_by_proxy()
    assert not followed_call.left.is_set()
    remote.leave()
    await followed_call.closed_by_proxy()
    assert "abandon_after" in (await final_of(other, followed.id))["longtask"]["failure"]["detail"]


async def test_stop_takes_a_turn_from_a_frozen_holder_without_waiting_for_its_lease(pair, agent):
    holder, other = await pair()
    stream, call = await begin(holder, agent)
    await text_stored(other, stream.id)
    holder.freeze()
    response = await other.stop(stream.id)
    assert ending(response) == ("cancelled", "Half")
    holder.wake()
    await call.closed_by_proxy()
    assert await stream.final(gaps=True) == response


async def test_a_holder_frozen_past_its_lease_writes_and_sends_nothing_when_woken(pair, agent):
    holder, other = await pair()
    turns = [await begin(holder, agent, background=True) for _ in range(4)]
    (_, at_checkpoint), (_, at_end), (_, silent), (stopped, _) = turns
    for stream, _ in turns:
        await text_stored(other, stream.id)
    holder.freeze()
    await at_checkpoint.finish(message("Half"), *wire.step("late"), checkpoint())
    await at_end.finish(delta(" and more"), message("Half and more"))
    late_stop = asyncio.create_task(holder.stop(stopped.id))
    logs = [await (await other.resume(stream.id)).rest() for stream, _ in turns]

    holder.wake()
    await silent.closed_by_proxy()
    assert ending(await late_stop) == ("proxy_interrupted", "Half")
    for (stream, _), log in zip(turns, logs, strict=True):
        assert await stream.final(gaps=True) == log[-1]["response"]
        assert ending(log[-1]["response"]) == ("proxy_interrupted", "Half")
        assert await (await other.resume(stream.id)).rest() == log
    assert len(agent.calls) == 4
    await until_logged(holder, "turn_lost")

    stream, call = await begin(holder, agent)
    await call.finish(message("Whole"))
    assert ending(await stream.final()) == ("completed", "Whole")


async def test_a_dead_instances_turn_is_recovered_by_the_other(pair, agent):
    holder, other = await pair(recover=1)
    stream, _ = await begin(holder, agent, background=True)
    remote = await other.resume(stream.id)
    await remote.until("response.output_text.delta")
    holder.kill()
    await remote.until("recovered")
    recovery = await agent.next_call()
    assert wire.kinds(recovery.history) == ["user", "function_call", "function_call_output", "assistant", "user"]
    await recovery.finish(*said("Whole"))
    assert wire.texts((await remote.final(gaps=True))["output"]) == ["Half", "Whole"]


async def test_a_dead_instance_loses_its_turns_long_before_its_lease_ends(pair, agent, cluster, postgres_store):
    holder, other = await pair()
    stream, _ = await begin(holder, agent, background=True)
    await text_stored(other, stream.id)
    # Its lease never ends, so only its sessions can show that it is dead.
    holder.freeze()
    await cluster.fetch(f"UPDATE {postgres_store['schema']}.instances SET renewed_at = 1e12")
    holder.kill()
    assert ending(await final_of(other, stream.id, gaps=True)) == ("proxy_interrupted", "Half")


async def test_an_instance_whose_connections_blip_keeps_its_turns(fleet_of, agent, cluster, postgres_store):
    fleet = await fleet_of(3, agent, store=postgres_store)
    holder, other, clock = fleet.serving
    stream, call = await begin(holder, agent, background=True)
    doomed, _ = await begin(clock, agent, background=True)
    await text_stored(other, doomed.id)
    holders = f"SELECT hashtext(holder)::oid FROM {postgres_store['schema']}.turns WHERE id = '{stream.id}'"
    assert await cluster.fetch(f"SELECT pg_terminate_backend(pid) FROM pg_locks WHERE objid IN ({holders})")
    # One that dies later is the clock.
    clock.kill()
    await final_of(other, doomed.id, gaps=True)
    await call.finish(message("Half"))
    assert ending(await stream.final()) == ("completed", "Half")
    assert [line["turn"] for line in fleet.logged("turn_taken")] == [doomed.id]
