"""Chat apps on openai for Node and on the AI SDK. The SDK's apps stream with `useChat`, or call `generateText`."""

import asyncio
import dataclasses
import json
import secrets
import subprocess
from pathlib import Path

import pytest
import pytest_asyncio

from tests.clients.apps import AnyApp, EachWay
from tests.support import wire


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


@pytest.mark.parametrize("has_tool", [False], ids=["bare"])
class TestDatabricksProvider(EachWay):
    @pytest.fixture
    def build(self, node):
        return lambda setup: node_app(node, "ai databricks", setup)

    async def test_what_it_cannot_read_costs_neither_the_answer_nor_the_history(self, talk, setup):
        search = {"type": "web_search_call", "id": "ws1", "status": "completed"}
        cited = wire.message_item("I looked.")
        cited["content"][0]["annotations"] = [{"type": "file_citation", "file_id": "f1", "filename": "a", "index": 0}]
        refusal = wire.message_item("", "m3") | {"content": [{"type": "refusal", "refusal": "Not that."}]}
        items = [search, cited, *([] if setup.streams else [refusal]), {"type": "vendor_chart", "id": "v1"}]
        await talk.answered(await talk.ask("Why?"), "Sales fell.", *map(wire.done, items))
        call = await talk.ask("Where?")
        assert [item["id"] for item in call.history[1:-2]] == [item["id"] for item in items]
        await talk.answered(call, "In Asia.")


class TestNodeOnChat(AnyApp):
    @pytest.fixture
    def build(self, node):
        return lambda setup: node_app(node, "openai-7 chat", setup)
