import pytest
from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner
from openai import AsyncOpenAI

from tests.clients import matrix


async def run_streamed(agent, seen):
    result = Runner.run_streamed(agent, "Why?")
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            seen.text += event.data.delta
    assert seen.text.endswith(result.final_output)


async def run(agent, seen):
    result = await Runner.run(agent, "Why?")
    messages = [item.raw_item for item in result.new_items if item.type == "message_output_item"]
    seen.text = "".join(message.content[0].text for message in messages)
    assert seen.text.endswith(result.final_output)


def client_that_calls(runner):
    async def read(url, endpoint, extra):
        async with AsyncOpenAI(base_url=f"{url}/serving-endpoints", api_key="token") as client:
            model, settings = OpenAIResponsesModel(endpoint, client), ModelSettings(extra_body=extra)
            with matrix.seeing() as seen:
                await runner(Agent(name="Analyst", model=model, model_settings=settings), seen)
        return seen

    return read


class TestRunStreamed(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return client_that_calls(run_streamed)


class TestRun(matrix.WaitingClient):
    @pytest.fixture
    def client(self):
        return client_that_calls(run)
