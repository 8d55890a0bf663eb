"""The stock SDK reads, over HTTP, agents that tell of their items loosely. Then the agent is sent them back."""

import asyncio
import random

import openai
import pytest

from tests.protocol import streams
from tests.support import wire
from tests.support.wire import completed, created, message_item, said

ARGUMENTS = '{"a": 1}'
CALL, RESULT = ("function_call", "run", ARGUMENTS), ("function_call_output", "42")


@pytest.fixture
async def ask(stack, agent, start_proxy):
    """Gives the final Response, and the items of it that the agent gets with the next question."""
    api = await start_proxy(agent, tool_items="calls")
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token"))

    async def read(**body):
        async with client.responses.stream(model="any", input="Why?", **body) as stream:
            return await stream.get_final_response()

    async def answered_with(*events):
        reading = asyncio.create_task(read())
        await (await agent.next_call()).finish(*events)
        response = await reading
        reading = asyncio.create_task(read(previous_response_id=response.id))
        await (call := await agent.next_call()).finish(*said("So."))
        await reading
        return response, call.history[1:-1]

    return answered_with


def call(item_id="f", call_id="c1", name="run", arguments=ARGUMENTS):
    return {"type": "function_call", "id": item_id, "call_id": call_id, "name": name, "arguments": arguments}


def told(opened, finished, *between, index=0):
    events = [wire.added(opened), *between, wire.done(finished)]
    return [event | {"output_index": index} for event in events]


def arguments(phase, **fields):
    return {"type": f"response.function_call_arguments.{phase}", "item_id": "f", **fields}


def gist(item):
    if item["type"] == "message":
        return wire.text_of(item)
    return item["type"], *(item[key] for key in ("name", "arguments", "output") if item.get(key))


async def test_what_a_call_lacks_when_it_is_done_is_taken_from_wherever_it_is(ask):
    nameless, keyless = call(name=""), call(call_id="")
    for events in [
        [*told(nameless, nameless), completed(call())],
        told(nameless, nameless, arguments("done", name="run", arguments=ARGUMENTS)),
        [*told(keyless, keyless), completed(call())],
        [*(arguments("delta", delta=piece) for piece in ARGUMENTS), wire.done(call(arguments=""))],
    ]:
        response, history = await ask(created(), *events, wire.result())
        for items in (response.to_dict()["output"], history):
            assert list(map(gist, items)) == [CALL, RESULT] and items[0]["call_id"] == items[1]["call_id"]


async def test_a_result_in_any_form_is_the_calls_result_once(ask):
    result = wire.result()["item"]
    for events in [
        [result | {"type": "response.function_call_output"}],
        [{"type": "function_call_output", "item": result}],
        [result, wire.done(result | {"id": "o", "status": "completed"})],
    ]:
        response, history = await ask(*[wire.done(call()), *events] * 2)
        for items in (response.to_dict()["output"], history):
            assert list(map(gist, items)) == [CALL, RESULT] * 2


async def test_a_message_that_is_listed_in_another_shape_is_not_doubled(ask):
    thought = {"type": "reasoning", "id": "r", "summary": []}
    shifted = [*told(thought, thought), *told(message_item("", "a"), message_item("Up", "b"), index=1)]
    for events, listed, meant in [
        (said("Up \n"), "Up", ["Up"]),
        ([*said("Up", "a"), *said("4%.", "b")], "Up\n\n4%.", ["Up", "4%."]),
        ([wire.delta("Up", "a"), wire.delta(" 4%.", "b")], "Up 4%.", ["Up", " 4%."]),
        (shifted, "Up 4%.", [("reasoning",), "Up 4%."]),
        (said("Let me see."), "Up 4%.", ["Let me see.", "Up 4%."]),
    ]:
        response, history = await ask(created(), *events, completed(message_item(listed, "z")))
        assert list(map(gist, response.to_dict()["output"])) == list(map(gist, history)) == meant


async def test_calls_that_were_finished_under_one_id_go_back_under_their_own(ask):
    one, two = told(call("x"), call("y")), told(call("y", "c2"), call("y", "c2"), index=1)
    _, history = await ask(created(), one[0], two[0], one[1], two[1], completed())
    assert [(item["id"], item["call_id"]) for item in history[:2]] == [("x", "c1"), ("y", "c2")]


async def test_usage_is_counted_once_for_each_lifecycle(ask):
    end = completed(usage={"input_tokens": 3})
    for endings, count in [([end, end], 3), ([end, completed()], 3), ([end, created(), end], 6)]:
        assert (await ask(*said("So."), *endings))[0].usage.input_tokens == count
    assert (await ask(*said("So."), end | {"type": "response.done"}))[0].usage.input_tokens == 3


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
async def test_every_type_of_item_comes_through_however_it_is_spoiled(ask):
    for addresses, values in zip(streams.SPOILED_ADDRESSES, streams.SPOILED_VALUES, strict=True):
        agent = streams.Agent(random.Random(addresses), addresses, values)
        meant = [item for kind in streams.KINDS for item in agent.mean(kind)]
        response, _ = await ask(*agent.lifecycle(meant))
        assert [item.type for item in response.output] == [item["type"] for item in meant]
