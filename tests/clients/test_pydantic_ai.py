import asyncio

import pydantic
import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent, NativeOutput, ToolOutput
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients import matrix
from tests.support import wire


def agent_on(client, endpoint, extra, **settings):
    model = OpenAIResponsesModel(endpoint, provider=OpenAIProvider(openai_client=client))
    return Agent(model, model_settings={"extra_body": extra, **settings})


async def run_streamed(agent, seen):
    async def take(context, events):
        async for event in events:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    seen.text += text
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    seen.text += text

    await agent.run("Why?", event_stream_handler=take)


async def run(agent, seen):
    result = await agent.run("Why?")
    seen.text = "".join(part.content for part in result.response.parts if isinstance(part, TextPart))


def client_that_calls(runner, **settings):
    async def read(url, endpoint, extra):
        async with AsyncOpenAI(base_url=f"{url}/v1", api_key="token") as client:
            with matrix.seeing() as seen:
                await runner(agent_on(client, endpoint, extra, **settings), seen)
        return seen

    return read


class TestRunStreamed(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return client_that_calls(run_streamed)


class TestOnASocket(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return client_that_calls(run_streamed, openai_transport="websocket")


class Total(pydantic.BaseModel):
    total: int


@pytest.mark.parametrize(
    "output_type", [Total, ToolOutput(Total), NativeOutput(Total)], ids=["plain", "tool", "native"]
)
async def test_its_retry_for_structured_output_does_not_undo_a_stop_on_a_socket(gateway, simulator, output_type):
    async def run_for_data(agent, seen):
        await agent.run("Why?", output_type=output_type)

    client = client_that_calls(run_for_data, openai_transport="websocket")
    assert matrix.STOPPED in (await matrix.stop_in_second_segment(client, await gateway(), simulator)).error


class TestRun(matrix.WaitingClient):
    @pytest.fixture
    def client(self):
        return client_that_calls(run)


async def test_its_own_tools_run_and_the_agent_keeps_its_results(gateway, agent, stack):
    api = await gateway()
    client = await stack.enter_async_context(AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token"))
    analyst = agent_on(client, "scripted", {})

    @analyst.tool_plain
    def weather() -> str:
        return "Rain"

    running = asyncio.create_task(analyst.run("Why?"))
    await (await agent.next_call()).finish(*wire.step("c1"), wire.call("c2", "weather", arguments="{}"))
    await (await agent.next_call()).finish(wire.message("Wet."), wire.approval())
    asked = await running
    assert "Reply `approve`" in asked.output
    running = asyncio.create_task(analyst.run("approve", message_history=asked.all_messages()))
    call = await agent.next_call()
    await call.finish(wire.message("Sent."))
    assert (await running).output == "Sent."
    assert [item["call_id"] for item in call.history if "call_id" in item] == ["c1", "c1", "c2", "c2"]
    assert call.history[-1]["approve"] is True
