"""openai 6 and 7 for Node, and Databricks' provider for the AI SDK."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from tests.clients import matrix
from tests.sdk.asking import assert_ran_once
from tests.support import wire
from tests.support.api import eventually, scenario

SCRIPT = Path(__file__).with_name("read.js")


def node_client(library_and_way):
    async def read(url, endpoint, extra):
        command = ["node", SCRIPT, *library_and_way.split(), url, endpoint, json.dumps(extra)]
        printed = await asyncio.to_thread(subprocess.check_output, command, timeout=60)
        return matrix.Seen(**json.loads(printed))

    return read


class TestStreaming(matrix.StreamingClient):
    @pytest.fixture(params=["openai-6 raw", "openai-6 helper", "openai-7 raw", "openai-7 helper", "ai stream"])
    def client(self, request):
        return node_client(request.param)


class TestWaiting(matrix.WaitingClient):
    raises_on_late_failure = raises_on_late_stop = False

    @pytest.fixture(params=["openai-6 whole", "openai-7 whole", "ai whole"])
    def client(self, request):
        return node_client(request.param)


class TestSocket(matrix.StreamingClient):
    @pytest.fixture(params=["openai-6 socket", "openai-7 socket"])
    def client(self, request):
        return node_client(request.param)


class TestChatStreaming(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return matrix.without_links(node_client("openai-7 chat-stream"))


class TestChatWaiting(matrix.WaitingClient):
    raises_on_late_failure = raises_on_late_stop = False

    @pytest.fixture
    def client(self):
        return matrix.without_links(node_client("openai-7 chat-whole"))


async def test_a_socket_steers_by_itself(gateway, simulator):
    api = await gateway()
    reading = asyncio.create_task(node_client("openai-7 socket-steering")(api.url, "supervisor", scenario(hold="tool")))
    owner, turn_id = await matrix.the_turn(api, simulator)

    async def steers():
        return (await owner.turn(turn_id))["longtask"]["steering"]

    await eventually(steers)
    await simulator.release("task")
    seen = await reading
    matrix.assert_answered(seen)
    assert ["Leave out APAC" in response for response in seen.text.split("<steered>")] == [False, True]
    await assert_ran_once(simulator, requests=3)


@pytest.mark.parametrize("library", ["openai-6", "openai-7"])
async def test_the_helper_resumes_a_background_turn(gateway, library):
    matrix.assert_answered(await node_client(f"{library} resumed")((await gateway()).url, "supervisor", scenario()))


async def test_the_repeats_that_openai_7_sends_at_its_timeout_join_the_running_turn(gateway, simulator):
    api = await gateway(heartbeat=matrix.OFTEN)
    seen = await node_client("openai-7 impatient")(api.url, "supervisor", scenario(hold="tool"))
    assert "timed out" in seen.error
    await simulator.wait("task", "holding")
    await assert_ran_once(simulator, requests=1)


@pytest.mark.parametrize("name", ["long", "suggestions", "timeout", "cut"])
async def test_the_ai_sdk_sends_a_turn_back_as_a_history_that_the_agent_accepts(gateway, name):
    seen = await node_client("ai chat")((await gateway(next_actions=True)).url, "supervisor", scenario(name))
    matrix.assert_answered(seen)


async def test_the_chat_templates_route_keeps_title_requests_from_the_agent(start_proxy, agent):
    api = await start_proxy(agent, match="chat-model", endpoint="mas-1a2b")
    for model, called in [("chat-model", "mas-1a2b"), ("title-model", "title-model")]:
        reading = asyncio.create_task(node_client("ai stream")(api.url, model, {}))
        call = await agent.next_call()
        await call.finish(*wire.said("Hi"))
        assert (call.body["model"], await reading) == (called, matrix.Seen("Hi"))
