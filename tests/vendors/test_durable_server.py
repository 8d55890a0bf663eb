"""What DurableAgentServer does on the wire, with no proxy in between."""

import asyncio
import uuid

import aiohttp
import pytest

from tests.vendors.reading import next_event, rest, types

soak = pytest.mark.soak


def invocation(value, session=None):
    value = [{"role": "user", "content": value}] if isinstance(value, str) else value
    ids = {"id": str(uuid.uuid4()), "session_id": session or uuid.uuid4().hex}
    return ids | {"input": value, "background": True, "stream": True}


async def start(http, server, body):
    """The run's address."""
    async with http.post(f"{server.url}/api/invocations", json=body) as response:
        assert response.status == 202
        return server.url + (await response.json())["status_url"]


async def run(http, server, body):
    url = await start(http, server, body)
    return await rest(await http.get(f"{url}/events")), await (await http.get(url)).json()


async def test_a_run_outlives_its_reader_and_a_repeat_does_not_start_another(http, durable, agent):
    durable.relay_to(agent)
    body = invocation("Hi")
    url = await start(http, durable, body)
    call = await agent.next_call()
    assert (call.history, call.body["session_id"]) == (body["input"], body["session_id"])
    await call.send({"type": "delta", "content": "One "})
    stream = await http.get(f"{url}/events")
    seen = [await next_event(stream), await next_event(stream)]
    assert types(seen) == ["run.started", "delta"]
    durable.cut_connections()
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()

    assert await start(http, durable, body) == url
    assert (await http.post(f"{durable.url}/api/invocations", json=body | {"input": []})).status == 409
    await call.finish({"type": "delta", "content": "two"}, {"return": "One two"})
    later = await rest(await http.get(f"{url}/events?after={seen[-1]['cursor']}"))
    assert [event.get("content") for event in later] == ["two", None]
    assert (await (await http.get(url)).json())["output"] == "One two"
    assert len(agent.calls) == 1


@soak
@pytest.mark.parametrize(
    ("style", "emitted"),
    [
        ("template", ["message", "message", "delta", "delta", "message"]),
        ("responses", [f"response.output_{end}" for end in ["item.done"] * 2 + ["text.delta"] * 2 + ["item.done"]]),
        ("output", []),
    ],
)
async def test_each_style_of_handler(http, durable, style, emitted):
    durable.answer_by_itself(style)
    events, state = await run(http, durable, invocation("Hi"))
    assert types(events) == ["run.started", *emitted, "run.completed"]
    assert "Answer 1: Hi" in str(state["output"]["output"][-1])


@soak
async def test_a_failure_has_no_cause(http, durable):
    events, state = await run(http, durable, invocation("fail"))
    assert events[-1].keys() == {"type", "cursor"} and events[-1]["type"] == "run.failed"
    assert (state["status"], state["error"]) == ("failed", "agent invocation failed")


@soak
async def test_a_simulator_task_with_an_interrupt_and_a_resume(http, durable, simulator):
    durable.play(simulator, task="t")
    first = invocation("approval")
    events, state = await run(http, durable, first)
    assert state["output"]["status"] == "interrupted"
    (request,) = events[-2]["value"]["action_requests"]
    resume = {"resume": {"decisions": [{"type": "approve", "call_id": request["call_id"]}]}}
    events, state = await run(http, durable, invocation(resume, first["session_id"]))
    assert events[1]["message"] == {"role": "tool", "name": "publish_table", "content": "Published 4 rows."}
    record = await simulator.task("t")
    assert (record["runs"], record["tool_runs"]) == (2, {"1": 1, "2": 1, "approval_1": 1})


@soak
async def test_after_a_crash_the_handler_runs_again_into_the_same_log(http, durable_on_postgres, agent):
    server = durable_on_postgres
    server.relay_to(agent)
    url = await start(http, server, invocation("Hi"))
    await (await agent.next_call()).send({"type": "delta", "content": "One "})
    async with http.get(f"{url}/events") as stream:
        assert types([await next_event(stream), await next_event(stream)]) == ["run.started", "delta"]
    server.crash()
    await asyncio.to_thread(server.start)
    again = await agent.next_call()
    assert again.body["attempt"] == 2
    await again.finish({"type": "delta", "content": "One two"})
    events = await rest(await http.get(f"{url}/events"))
    assert types(events) == ["run.started", "delta", "run.started", "delta", "run.completed"]
