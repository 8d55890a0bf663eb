"""Run in both environments, for openai 2 and openai 3."""

import pytest
from openai import OpenAI

from tests.clients import matrix, openai_readers
from tests.support.api import scenario


def stock_client(reader, base="/serving-endpoints"):
    def read(url, endpoint, extra):
        with OpenAI(base_url=url + base, api_key="token") as client:
            yield from reader(client, endpoint, extra)

    return matrix.blocking(read)


class TestStreaming(matrix.StreamingClient):
    @pytest.fixture(params=[openai_readers.raw_stream, openai_readers.stream_helper])
    def client(self, request):
        return stock_client(request.param)


class TestWaiting(matrix.WaitingClient):
    raises_on_late_failure = raises_on_late_stop = False

    @pytest.fixture
    def client(self):
        return stock_client(openai_readers.no_stream)


class TestSocket(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return stock_client(openai_readers.socket)


class TestChatStreaming(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return matrix.without_links(stock_client(openai_readers.chat_stream, "/v1"))


class TestChatWaiting(matrix.WaitingClient):
    raises_on_late_failure = raises_on_late_stop = False

    @pytest.fixture
    def client(self):
        return matrix.without_links(stock_client(openai_readers.chat_whole, "/v1"))


async def test_without_the_proxy_the_helper_cannot_read_the_agent(simulator):
    seen = await stock_client(openai_readers.stream_helper)(simulator.url, "supervisor", scenario())
    assert "response.created" in seen.error
