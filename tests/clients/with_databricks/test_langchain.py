import asyncio

import pytest
from databricks_langchain import ChatDatabricks
from langchain.agents import create_agent

from tests.clients import matrix
from tests.sdk.asking import ANSWER_END, assert_ran_once
from tests.support.api import scenario


def chat_model(endpoint, extra):
    return ChatDatabricks(endpoint=endpoint, use_responses_api=True, extra_params={"extra_body": extra})


@matrix.blocking
def stream(url, endpoint, extra):
    for chunk in chat_model(endpoint, extra).stream("Why?"):
        if chunk.type == "AIMessageChunk":
            yield chunk.text


@matrix.blocking
def invoke(url, endpoint, extra):
    yield chat_model(endpoint, extra).invoke("Why?").text


class TestStream(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return stream


class TestInvoke(matrix.WaitingClient):
    @pytest.fixture
    def client(self):
        return invoke


async def test_a_langchain_agent_does_not_take_the_supervisors_calls_for_its_own(gateway, simulator):
    def look_up_account(name: str) -> str:
        """A tool of the app's own."""
        return name

    await gateway()
    model = chat_model("supervisor", scenario())
    state = await asyncio.to_thread(create_agent(model, [look_up_account]).invoke, {"messages": matrix.QUESTION})
    assert state["messages"][-1].text.endswith(ANSWER_END)
    await assert_ran_once(simulator, requests=3)
