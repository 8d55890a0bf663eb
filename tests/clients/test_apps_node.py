"""Chat apps on openai for Node and on the AI SDK. The SDK's apps stream with `useChat`, or call `generateText`."""

import asyncio
import dataclasses
import json
import secrets
import subprocess
from pathlib import Path

import pytest
import pytest_asyncio

from tests.clients.apps import AnyApp, OnChat


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def node():
    script = Path(__file__).with_name("apps.js")
    process = await asyncio.create_subprocess_exec(
        "node", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, limit=2**24
    )
    yield process
    process.kill()
    await process.wait()


def node_app(node, library, setup):
    chat = secrets.token_hex()

    async def say(text):
        order = {"chat": chat, "library": library, "setup": dataclasses.asdict(setup), "text": text}
        node.stdin.write(json.dumps(order).encode() + b"\n")
        seen = json.loads(await node.stdout.readline())
        assert seen["chat"] == chat
        setup.queries += seen["queries"]
        if "error" in seen:
            raise RuntimeError(seen["error"])
        return seen["text"]

    return say


class TestNode(AnyApp):
    @pytest.fixture(params=["openai-6 responses", "openai-7 responses", "ai openai", "ai databricks"])
    def build(self, request, node):
        return lambda setup: node_app(node, request.param, setup)

    async def test_an_approval_and_a_denial(self, talk, setup, request):
        keeps_items = setup.base_url.endswith("/serving-endpoints") and not setup.has_tool
        if request.node.callspec.params["build"] == "ai databricks" and keeps_items and not setup.streams:
            reason = "generateText raises on an approved tool's result in Databricks' own form, which has no call"
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
        await super().test_an_approval_and_a_denial(talk, setup)

    @pytest.mark.parametrize("has_tool", [True], ids=["tool"])
    async def test_a_call_that_the_agent_leaves_to_the_app_runs_once(self, talk, setup, request):
        if request.node.callspec.params["build"] == "ai databricks" and setup.streams:
            reason = "the provider itself repeats each call that has no result when a stream ends"
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
        await super().test_a_call_that_the_agent_leaves_to_the_app_runs_once(talk, setup)


class TestNodeOnChat(OnChat, AnyApp):
    @pytest.fixture
    def build(self, node):
        return lambda setup: node_app(node, "openai-7 chat", setup)
