"""Run in both environments, for openai 2 and openai 3."""

from functools import partial

import pydantic
import pytest
from openai import AsyncOpenAI, OpenAI

from tests.clients import apps
from tests.clients.matrix import FAILED, Seen
from tests.clients.openai_apps import chat_app, responses_app
from tests.support import wire


class TestOpenAI(apps.AnyApp):
    @pytest.fixture
    def build(self):
        return lambda setup: responses_app(OpenAI(base_url=setup.base_url, api_key=setup.token), setup)


class TestOpenAIOnChat(apps.AnyApp):
    @pytest.fixture
    def build(self):
        return lambda setup: chat_app(OpenAI(base_url=setup.base_url, api_key=setup.token), setup)


class Total(pydantic.BaseModel):
    total: int


async def parse_response(client, streams, text):
    request = {"model": "analyst", "input": text, "text_format": Total}
    if not streams:
        return (await client.responses.parse(**request)).output_parsed
    async with client.responses.stream(**request) as stream:
        return (await stream.get_final_response()).output_parsed


async def parse_chat(client, streams, text):
    request = {"model": "analyst", "messages": [wire.user(text)], "response_format": Total}
    if not streams:
        message = (await client.chat.completions.parse(**request)).choices[0].message
        # As in OpenAI's guide to structured output.
        if message.refusal:
            raise RuntimeError(message.refusal)
        return message.parsed
    async with client.chat.completions.stream(**request) as stream:
        return (await stream.get_final_completion()).choices[0].message.parsed


@pytest.mark.parametrize("has_tool", [False], ids=["bare"])
class TestParse(apps.EachWay):
    parse = staticmethod(parse_response)

    @pytest.fixture
    def build(self):
        return lambda setup: partial(
            self.parse, AsyncOpenAI(base_url=setup.base_url, api_key=setup.token), setup.streams
        )

    async def test_it_gets_the_document_whatever_the_agent_said_before(self, talk):
        call = await talk.ask("Why?")
        assert call.body["text"]["format"]["schema"]["required"] == ["total"]
        await call.finish(*apps.work(), *wire.said('{"total": 7}', "m2"))
        assert await talk.reply() == Seen(Total(total=7))

    @pytest.mark.parametrize("ending", [{"error": "A tool broke."}, wire.approval()], ids=["failure", "approval"])
    async def test_a_draft_is_not_taken_for_the_document(self, talk, way, ending):
        await (await talk.ask("Why?")).finish(*wire.said('{"total": 1}', "m2"), *apps.work(), ending)
        error = (await talk.reply()).error
        # `responses.parse` reads the text before anyone can look at a late reply's `error`.
        names_the_cause = "error" in ending and (way, self.parse) != ("late", parse_response)
        assert FAILED in error if names_the_cause else error


class TestParseOnChat(TestParse):
    parse = staticmethod(parse_chat)
