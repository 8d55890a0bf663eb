import pytest
from databricks_openai import DatabricksOpenAI

from tests.clients import matrix, openai_readers
from tests.support.api import scenario


def signed_in(reader, **options):
    def read(url, endpoint, extra):
        with DatabricksOpenAI(**options) as client:
            yield from reader(client, endpoint, extra)

    return matrix.blocking(read)


class TestStreaming(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return signed_in(openai_readers.stream_helper)


class TestWaiting(matrix.WaitingClient):
    raises_on_late_failure = raises_on_late_stop = False

    @pytest.fixture
    def client(self):
        return signed_in(openai_readers.no_stream)


@pytest.mark.parametrize("options", [{}, {"use_ai_gateway": True}, {"use_ai_gateway_native_api": True}], ids=str)
async def test_a_token_got_through_the_relay_goes_with_every_segment(gateway, simulator, options):
    client = signed_in(openai_readers.raw_stream, **options)
    matrix.assert_answered(await client((await gateway()).url, "supervisor", scenario()))
    assert (await simulator.task("task"))["users"] == ["simulator-client"] * 3


async def test_sign_in_may_go_to_the_workspace_and_turns_alone_to_the_proxy(gateway, simulator, monkeypatch):
    api = await gateway()
    monkeypatch.setenv("DATABRICKS_HOST", simulator.url)
    client = signed_in(openai_readers.raw_stream, base_url=f"{api.url}/serving-endpoints")
    matrix.assert_answered(await client(api.url, "supervisor", scenario()))
