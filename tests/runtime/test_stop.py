import asyncio

import pytest

from tests.support import wire
from tests.support.api import eventually


def proxy_tasks():
    frames = ((task, task.get_coro().cr_frame) for task in asyncio.all_tasks())
    return {task for task, frame in frames if frame and frame.f_globals["__name__"].startswith("proxy.")}


async def before_the_headers(agent, call, stream):
    return call, []


async def in_mid_text(agent, call, stream):
    await call.send(wire.delta("Half"))
    await stream.until("response.output_text.delta")
    return call, ["Half"]


async def in_a_silent_tool_call(agent, call, stream):
    await call.send(wire.message("Looking"), wire.call())
    await stream.until("response.mcp_call.in_progress")
    return call, ["Looking"]


async def in_a_retry_wait(agent, call, stream):
    await call.finish(wire.message("One"), wire.checkpoint())
    refused = await agent.next_call()
    refused.refuse(429, Retry_After="100")
    await stream.until("retrying")
    return refused, ["One"]


async def at_a_checkpoint(agent, call, stream):
    await call.send(wire.message("One"), wire.checkpoint())
    await stream.until("response.output_item.done")
    return call, ["One"]


@pytest.mark.parametrize(
    "reach", [before_the_headers, in_mid_text, in_a_silent_tool_call, in_a_retry_wait, at_a_checkpoint]
)
async def test_stop(agent, start_proxy, reach, monkeypatch):
    monkeypatch.setattr("proxy.turn.machine.clocks.SILENCE_AT_END", 60)
    api = await start_proxy(agent, failure_text=False)
    chores = proxy_tasks()
    turn_id = await api.start()
    readers = [await api.resume(turn_id) for _ in range(3)]
    call, text = await reach(agent, await agent.next_call(), readers[0])
    requests = len(agent.calls)

    stopped = await api.stop(turn_id)
    assert (stopped["status"], stopped["error"], wire.texts(stopped["output"])) == ("cancelled", None, text)
    await call.closed_by_proxy()
    for reader in readers:
        assert await reader.final() == stopped
        assert [event["type"] for event in reader.events[-2:]] == ["error", "response.incomplete"]
        assert reader.events[-2]["code"] == "cancelled"
    assert await api.stop(turn_id) == stopped == await api.turn(turn_id)

    async def only_chores_are_left():
        return proxy_tasks() == chores and not api.proxy.state.gateway.seats.tasks

    await eventually(only_chores_are_left)
    assert len(agent.calls) == requests


async def test_no_request_begins_after_a_stop_in_the_instant_of_a_checkpoint(agent, start_proxy):
    api = await start_proxy(agent)
    for turns_of_the_loop in range(0, 60, 3):
        turn_id = await api.start(f"Round {turns_of_the_loop}")
        while (call := await agent.next_call()).history != [wire.user(f"Round {turns_of_the_loop}")]:
            pass
        await call.finish(*wire.step(), wire.checkpoint())
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        assert (await api.stop(turn_id))["status"] == "cancelled"
    # A follow-up that won its race was closed by the Stop, and nothing was sent later.
    for call in agent.calls:
        await call.closed_by_proxy()


async def test_stopping_too_late_gives_the_state_reached(begin):
    api, stream, call = await begin()
    await call.finish(*wire.said("Hi"))
    assert await stream.final() == await api.stop(stream.id)


async def test_a_turn_that_nobody_follows_is_cancelled(begin):
    api, stream, call = await begin(abandon_after=0.2)
    stream.leave()
    await call.closed_by_proxy()
    failure = (await (await api.resume(stream.id)).final())["longtask"]["failure"]
    assert failure["code"] == "cancelled" and "abandon_after" in failure["detail"]


async def test_followed_polled_and_background_turns_are_not_abandoned(agent, begin):
    api, followed, _ = await begin(abandon_after=1.5)
    background = await api.start()
    await agent.next_call()
    calls, left = [], []
    for _ in range(2):
        opening = asyncio.create_task(api.stream())
        calls.append(await agent.next_call())
        await calls[-1].send()
        left.append(await opening)
        left[-1].leave()

    async def the_later_one_is_cancelled():
        await api.turn(left[0].id)
        return calls[1].left.is_set()

    await eventually(the_later_one_is_cancelled)
    assert {(await api.turn(each))["status"] for each in (followed.id, background, left[0].id)} == {"in_progress"}


async def test_an_agent_that_sends_only_pings_is_suspected_until_its_next_event(begin):
    api, stream, call = await begin(stall_after=0.3)
    stalling = asyncio.create_task(stream.until("stalled"))
    while not (await asyncio.wait([stalling], timeout=0.05))[0]:
        await call.send(b": ping\n\n", {"type": "ping"})

    async def stalled_since():
        return (await api.turn(stream.id))["longtask"]["stalled_since"]

    assert await eventually(stalled_since) == stalling.result()["longtask"]["stalled_since"]
    await call.send(wire.call())
    await stream.until("active")

    async def cleared():
        return not await stalled_since()

    await eventually(cleared)
    await call.finish(wire.result())
    assert (await stream.final())["status"] == "completed"


@pytest.mark.parametrize(
    "event", [wire.call(), {"type": "response.output_item.added", "item": {"type": "compaction", "id": "k"}}]
)
async def test_there_is_no_suspicion_during_a_tool_call_or_compaction(begin, event):
    _, stream, call = await begin(stall_after=0.5, idle_timeout=1.5)
    await call.send(event)
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_timeout"
    first_item = next(number for number, each in enumerate(stream.events) if "item" in each)
    assert not wire.notices(stream.events[first_item:], "stalled")
