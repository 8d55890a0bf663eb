"""Chat Completions and WebSocket mode, in front of the kinds of agent that are not the default."""

import asyncio

import pytest

from tests.agents.conftest import only
from tests.faults.other_protocols import turn_over_chat, turn_over_websocket
from tests.support import wire


@only("background", "durable")
@pytest.mark.parametrize("client", [turn_over_chat, turn_over_websocket])
async def test_a_cut_connection_to_the_agent_goes_unseen(kind, client):
    api = (await kind.proxy()).using("ann")
    expected = await client(api, await kind.playing(task="undisturbed"))
    reading = asyncio.create_task(client(api, await kind.playing(hold="text")))
    await kind.simulator.wait("task", "holding")
    (turn,) = (await api.get("/v1/responses?status=in_progress"))["data"]
    beside = await api.resume(turn["id"])
    await beside.until("response.output_text.delta")
    await kind.cut_connections()
    await beside.until("reattached")
    await kind.simulator.release("task")
    seen = await reading
    assert (seen.ending, seen.text) == ("completed", expected.text)


@only("genie")
async def test_chat_shows_an_answer_without_deltas_and_is_recognised_after_it(kind):
    api = await kind.proxy()
    first = await turn_over_chat(api, await kind.playing())
    assert wire.texts((await api.turn(first.turn_id))["output"])[-1].strip() in first.text
    history = [wire.user("Why?"), {"role": "assistant", "content": first.text}, wire.user("And then?")]
    second = await turn_over_chat(api, {"messages": history})
    assert (second.ending, (await api.turn(second.turn_id))["previous_response_id"]) == ("completed", first.turn_id)
