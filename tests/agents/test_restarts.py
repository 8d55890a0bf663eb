"""An agent that begins its run again, with a step of the last attempt still open."""

import pytest
from aiohttp import web

from tests.support import wire

RESUMED = {"type": "response.resumed"}
HALF_A_CALL = wire.added({"type": "function_call", "id": "c1", "call_id": "c1", "name": "run_sql"}, output_index=0)


def numbered(*events):
    return [event | {"sequence_number": number} for number, event in enumerate([wire.created(), *events])]


async def restarts_of(api, turn_id):
    return [each["restarts"] for each in (await api.get(f"/v1/responses/{turn_id}/segments"))["data"]]


@pytest.fixture
async def begun(start_proxy, agent):
    api = await start_proxy(agent, agent="background", tool_items="calls")
    return api, await api.resume(await api.start()), await agent.next_call()


@pytest.mark.parametrize("left_open", [wire.call("c1"), HALF_A_CALL], ids=["a call", "half a call"])
@pytest.mark.parametrize("next_id", ["c1", "c2"])
async def test_a_steer_at_a_step_cuts_the_new_attempt(begun, agent, left_open, next_id):
    api, stream, call = begun
    await call.send(*numbered(left_open, RESUMED, *wire.step(next_id)))
    await stream.until("agent_restarted")
    await api.steer(stream.id, "Only Europe", at="step")
    cancel = await agent.next_call()
    assert cancel.path.endswith("/cancel")
    await cancel.end()
    await stream.until("continued")
    await api.stop(stream.id)
    response = await stream.final()
    assert response["longtask"]["never_returned"] == ["c1"]
    assert await restarts_of(api, stream.id) == [1, 0]


async def test_a_restart_that_fails_the_turn_is_counted(begun):
    api, stream, call = begun
    await call.send(*numbered(RESUMED, wire.delta("One"), RESUMED))
    assert (await stream.final())["status"] == "failed"
    assert await restarts_of(api, stream.id) == [2]


async def test_a_new_holder_tells_and_counts_a_restart_once(begun, agent, start_proxy):
    first, stream, call = begun
    log = numbered(HALF_A_CALL, RESUMED, *wire.step(), *wire.said("Done"))
    await call.send(*log[:3])
    await stream.until("agent_restarted")
    stream.leave()
    await first.shut_down()
    api = await start_proxy(agent, agent="background", tool_items="calls")
    await (await agent.next_call()).finish(*log)
    again = await api.resume(stream.id)
    assert wire.texts((await again.final())["output"]) == ["Done"]
    assert len(wire.notices(again.events, "agent_restarted")) == 1 and await restarts_of(api, stream.id) == [1]


async def test_a_result_without_an_id_goes_to_the_call_of_the_new_attempt(start_proxy, agent):
    api = await start_proxy(agent, agent="durable", tool_items="calls")
    stream, started = await api.resume(await api.start()), {"type": "run.started"}
    messages = [
        {"role": "assistant", "tool_calls": [{"name": "sql"}]},
        {"role": "tool", "name": "sql", "content": "42"},
    ]
    call, result = ({"type": "message", "message": each} for each in messages)
    log = [started, call, started, call, result, wire.message("Done"), {"type": "run.completed"}]
    await (await agent.next_call()).end(*wire.with_cursors(log))
    (await agent.next_call()).respond(web.json_response({"status": "completed", "output": None}))
    response = await stream.final()
    first, second, answered = (item["call_id"] for item in response["output"][:3])
    assert answered == second and response["longtask"]["never_returned"] == [first]


@pytest.mark.parametrize("lists_both", [False, True])
async def test_the_terminal_event_adds_no_item_after_a_restart(begun, lists_both):
    _, stream, call = begun
    first, second = [wire.call("c1")], [*wire.step("c2"), wire.message("Done")]
    listed = [event["item"] for event in (first + second if lists_both else second)]
    await call.finish(*numbered(*first, RESUMED, *second, wire.completed(*listed)))
    output = (await stream.final())["output"]
    assert wire.kinds(output) == ["function_call", "function_call", "function_call_output", "assistant"]
