import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from proxy.simulator import SCENARIOS
from tests.simulator.agent_client import Agent, user

EVENT = TypeAdapter(ResponseStreamEvent)
ENDS = {"error": "failed", "timeout": "failed", "output_limit": "incomplete"}
# The SDK has no type for a checkpoint, and a cut stream has no end.
WHOLE = [each.name for each in SCENARIOS if each.name not in ("long", "rate_limit", "cut")]


def texts(stream):
    return [item["content"][0]["text"] for item in stream.items if item["type"] == "message"]


@pytest.mark.parametrize("scenario", WHOLE)
async def test_a_complete_stream_says_what_the_bare_one_says(aiohttp_client, scenario):
    agent = await Agent.start(aiohttp_client)
    bare = await agent.segment([user("Go")], scenario=scenario)
    full = await agent.segment([user("Go")], scenario=scenario, lifecycle=True)
    for number, event in enumerate(full.events):
        assert EVENT.validate_python(event).sequence_number == number
    assert texts(full) == texts(bare)
    assert full.text.startswith("".join(texts(full)))
    assert [item["type"] for item in full.items] == [item["type"] for item in bare.items]
    first, last = full.events[0], full.events[-1]
    assert (first["type"], first["response"]["output"]) == ("response.created", [])
    assert last["type"] == f"response.{ENDS.get(scenario, 'completed')}"
    assert last["response"]["output"] == full.items
    assert last["response"]["usage"]["output_tokens"] > 0


async def test_a_long_task_goes_through_its_checkpoints(aiohttp_client):
    agent = await Agent.start(aiohttp_client, lifecycle=True)
    history = await agent.run([user("long")])
    assert history[-1]["status"] == "completed"
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_the_sdk_s_stream_helper_reads_it(aiohttp_client):
    agent = await Agent.start(aiohttp_client, lifecycle=True)
    async with (
        openai.AsyncOpenAI(base_url=str(agent.http.make_url("/serving-endpoints")), api_key="none") as client,
        client.responses.stream(model="supervisor", input="short") as stream,
    ):
        text = "".join([event.delta async for event in stream if event.type == "response.output_text.delta"])
        assert (await stream.get_final_response()).output_text == text
    assert text.endswith("_All figures are simulated._")
