"""openai 6 and 7 for Node, and Databricks' provider for the AI SDK."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from tests.clients import matrix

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
