"""Chat apps on openai-agents, Pydantic AI and LangChain."""

from functools import partial

import agents
import pydantic
import pydantic_ai
import pytest
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients.apps import AnyApp, EachWay, results_in, verdict_in, work
from tests.clients.langchain_app import langchain_app
from tests.clients.matrix import FAILED, Seen
from tests.support import wire


def openai_agents_app(setup, api=agents.OpenAIResponsesModel):
    model = api("analyst", AsyncOpenAI(base_url=setup.base_url, api_key=setup.token))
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


def pydantic_ai_app(setup, api=OpenAIResponsesModel, output_type=str):
    provider = OpenAIProvider(base_url=setup.base_url, api_key=setup.token)
    analyst = pydantic_ai.Agent(api("analyst", provider=provider), tools=setup.tools, output_type=output_type)
    history = []

    async def watch(context, events):
        async for _ in events:
            pass

    async def say(text):
        handler = watch if setup.streams else None
        with pydantic_ai.capture_run_messages() as messages:
            try:
                result = await analyst.run(text, message_history=history, event_stream_handler=handler)
            except pydantic_ai.UnexpectedModelBehavior:
                # The way to the words of a model that gave no valid output.
                history[:] = messages if output_type is not str else history
                raise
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


class TestOpenAIAgentsOnChat(AnyApp):
    @pytest.fixture
    def build(self):
        return partial(openai_agents_app, api=agents.OpenAIChatCompletionsModel)


class TestPydanticAI(AnyApp):
    @pytest.fixture
    def build(self):
        return pydantic_ai_app


class TestPydanticAIOnChat(AnyApp):
    @pytest.fixture
    def build(self):
        return partial(pydantic_ai_app, api=OpenAIChatModel)

    @pytest.mark.parametrize("has_tool", [False], ids=["bare"])
    async def test_it_raises_on_a_failure(self, talk):
        await (await talk.ask("Why?")).finish(*work(), {"error": "A tool broke."})
        assert FAILED in (await talk.reply()).error


class Total(pydantic.BaseModel):
    total: int


@pytest.mark.parametrize("has_tool", [False], ids=["bare"])
class TestPydanticAIWithStructuredOutput(EachWay):
    @pytest.fixture(params=["plain", "ToolOutput", "NativeOutput", "PromptedOutput"])
    def mode(self, request):
        return request.param

    @pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatModel], ids=["responses", "chat"])
    def build(self, request, mode):
        output_type = Total if mode == "plain" else getattr(pydantic_ai, mode)(Total)
        return partial(pydantic_ai_app, api=request.param, output_type=output_type)

    async def test_its_retry_denies_nothing_and_the_user_can_still_approve(self, talk):
        await (await talk.ask("Send it")).finish(*work(), wire.approval())
        assert "Exceeded maximum output retries" in (await talk.reply()).error
        call = await talk.ask("approve")
        assert (verdict_in(call), results_in(call)) == (True, ["1234 rows"])
        assert wire.kinds(call.history).count("user") == 1
        document = '{"total": 7}'
        as_call = [wire.call("c2", "final_result", document)]
        await call.finish(wire.result("ap1"), *(as_call if call.body.get("tools") else wire.said(document, "m2")))
        assert await talk.reply() == Seen(Total(total=7))


class TestLangChain(AnyApp):
    @pytest.fixture
    def build(self):
        return partial(chat_openai_app, use_responses_api=True)


class TestLangChainOnChat(AnyApp):
    @pytest.fixture
    def build(self):
        return chat_openai_app
