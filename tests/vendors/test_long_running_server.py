"""What LongRunningAgentServer does on the wire, with no proxy in between."""

import asyncio

import pytest

from tests.support.wire import delta, message
from tests.vendors.reading import next_event, rest, types

pytestmark = pytest.mark.soak


async def start(http, server, text):
    body = {"input": [{"role": "user", "content": text}], "background": True, "stream": True}
    return await http.post(f"{server.url}/responses", json=body)


async def start_and_leave(http, server, agent):
    """The handler's call and the run's address, once events 0 and 1 were read."""
    server.relay_to(agent)
    async with await start(http, server, "Hi") as stream:
        call = await agent.next_call()
        await call.send(delta("One "))
        first = await next_event(stream)
        assert await next_event(stream) == first  # it repeats event 0 until event 1 exists
        await call.send(delta("two "))
        while (await next_event(stream))["sequence_number"] == 0:
            pass
    return call, f"{server.url}/responses/{first['response_id']}"


async def test_a_run_outlives_its_reader_and_cannot_be_cancelled(http, long_running, agent):
    call, url = await start_and_leave(http, long_running, agent)
    assert (await http.post(f"{url}/cancel")).status == 501
    await call.finish(delta("three"), message("One two three"))
    events = await rest(await http.get(f"{url}?stream=true&starting_after=1"))
    assert [event.get("sequence_number") for event in events] == [2, 3, None]
    assert events[-1]["type"] == "[DONE]"
    assert (await http.get(f"{url}x?stream=true")).status == 404


async def test_a_failure_has_no_done(http, long_running):
    events = await rest(await start(http, long_running, "fail"))
    assert events[-1]["error"] == {"message": "The tool broke.", "type": "server_error", "code": "task_failed"}


async def test_a_simulator_task(http, long_running, simulator):
    long_running.play(simulator)
    events = await rest(await start(http, long_running, "long"))
    assert events[-2]["item"]["content"][0]["text"].endswith("_All figures are simulated._")
    record = await simulator.task("long")
    assert (record["runs"], list(record["tool_runs"].values())) == (1, [1] * 6)


async def test_after_a_crash_the_handler_runs_again_into_the_same_log(http, long_running, agent):
    _, url = await start_and_leave(http, long_running, agent)
    long_running.crash()
    await asyncio.to_thread(long_running.start)
    stream = await http.get(f"{url}?stream=true&starting_after=1")
    again = await agent.next_call()
    assert again.history[-1]["content"].startswith("[RECOVERY]")
    await again.finish(message("One two three", "m2"))
    assert types(await rest(stream)) == ["response.resumed", "response.output_item.done", "[DONE]"]
