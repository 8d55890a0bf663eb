"""Chat apps on openai-agents, Pydantic AI and LangChain."""

from functools import partial

import agents
import pydantic_ai
import pytest
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients.apps import AnyApp
from tests.clients.langchain_app import langchain_app


def openai_agents_app(setup):
    model = agents.OpenAIResponsesModel("analyst", AsyncOpenAI(base_url=setup.base_url, api_key=setup.token))
    analyst = agents.Agent("Analyst", model=model, tools=[agents.function_tool(each) for each in setup.tools])
    history = []

    async def say(text):
        items = [*history, {"role": "user", "content": text}]
        if setup.streams:
            result = agents.Runner.run_streamed(analyst, items)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(analyst, items)
        history[:] = result.to_input_list()
        return result.final_output

    return say


def pydantic_ai_app(setup):
    provider = OpenAIProvider(base_url=setup.base_url, api_key=setup.token)
    analyst = pydantic_ai.Agent(OpenAIResponsesModel("analyst", provider=provider), tools=setup.tools)
    history = []

    async def watch(context, events):
        async for _ in events:
            pass

    async def say(text):
        result = await analyst.run(text, message_history=history, event_stream_handler=watch if setup.streams else None)
        history[:] = result.all_messages()
        return result.output

    return say


def chat_openai_app(setup, **api):
    return langchain_app(ChatOpenAI(model="analyst", base_url=setup.base_url, api_key=setup.token, **api), setup)


class TestOpenAIAgents(AnyApp):
    skips_commentary = True

    @pytest.fixture
    def build(self):
        return openai_agents_app


class TestPydanticAI(AnyApp):
    @pytest.fixture
    def build(self):
        return pydantic_ai_app


class TestLangChain(AnyApp):
    @pytest.fixture
    def build(self):
        return partial(chat_openai_app, use_responses_api=True)


class TestLangChainOnChat(AnyApp):
    @pytest.fixture
    def build(self):
        return chat_openai_app
