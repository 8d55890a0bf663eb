"""`client.webhooks.unwrap` of openai for Node."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.api import scenario
from tests.support.configured import in_process
from tests.support.receiver import ENVIRON, SECRET, receiving


@pytest.mark.parametrize("library", ["openai-6", "openai-7"])
async def test_it_unwraps_its_own_types_and_the_proxys_but_no_changed_body(
    simulator, stack, http, store_settings, library
):
    def unwrap(headers, body):
        command = ["node", Path(__file__).with_name("unwrap.js"), library, SECRET, json.dumps(dict(headers)), body]
        return subprocess.run(command, capture_output=True, timeout=60)

    receiver = await stack.enter_async_context(receiving())
    tables = {"routes": [{"upstream": simulator.url, "approvals": "hold"}], "webhooks": [receiver.table()]}
    api = (await in_process(stack, http, store_settings, ENVIRON, **tables)).using("token")
    await receiver.event(await api.start(metadata={"for": "Zoë"}, **scenario("short", "1")), "response.completed")
    await receiver.event(await api.start(**scenario("approval", "2")), "longtask.waiting")
    for headers, body in receiver.attempts:
        assert json.loads(unwrap(headers, body).stdout) == json.loads(body)
    assert b"signature does not match" in unwrap(headers, body + b" ").stderr
