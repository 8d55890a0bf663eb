"""What Codex sends, and what keeps it from starting a task twice."""

import json

import pytest

from tests.support import wire

SHELL = {"type": "function", "name": "shell", "strict": False, "parameters": {"type": "object"}}
REQUEST = {
    "model": "supervisor",
    "instructions": "You are a coding agent.",
    "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Why?"}]}],
    "tools": [SHELL, {"type": "custom", "name": "apply_patch"}, {"type": "web_search"}],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": None,
    "store": False,
    "stream": True,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread",
    "client_metadata": {"x-codex-installation-id": "a"},
}


@pytest.mark.parametrize("stops", [False, True])
async def test_codex_hears_events_in_a_silence_and_an_end_that_it_does_not_repeat(start_proxy, agent, stops):
    api = await start_proxy(agent, server={"heartbeat": 0.05})
    assert (await api.get("/v1/models?client_version=0.155.1"))["models"] == []
    reply = await api.session.post(f"{api.url}/v1/responses", json=REQUEST, headers={"originator": "codex_cli_rs"})
    call = await agent.next_call()
    await call.send(*wire.step())
    assert call.body["tools"] == REQUEST["tools"]
    while await reply.content.readline() != b'data: {"type":"keepalive"}\n':
        assert not reply.content.at_eof()
    if stops:
        await api.stop(reply.headers["X-Longtask-Response-Id"])
    else:
        await call.finish({"type": "error", "message": "no"})
    *_, last, _ = (await reply.content.read()).decode().strip().split("\n\n")
    event = json.loads(last.removeprefix("data: "))
    assert (event["type"], event["response"]["error"]["code"]) == ("response.failed", "invalid_prompt")
    assert ("cancelled" if stops else "agent_error") in event["response"]["error"]["message"]
