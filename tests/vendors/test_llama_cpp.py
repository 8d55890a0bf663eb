"""llama.cpp's server, which is strict about the form of items. `make test-llama-cpp` names it in LLAMA_SERVER.

Its own Chat API is the judge: the same history through the proxy must give the same prompt, and so the same words.
"""

import contextlib
import os
import subprocess
import sys

import aiohttp
import pytest
from openai import AsyncOpenAI

from tests.support.api import Api, eventually
from tests.support.ports import free_port
from tests.support.wire import user

pytestmark = pytest.mark.soak

FUNCTION = {"name": "run_sql", "arguments": '{"query": "SELECT 1"}'}
OPENING = [{"role": "system", "content": "Be brief."}, user("Why?")]
ANSWER = {"role": "assistant", "content": "Sales fell."}
ANSWER_ITEM = {"type": "message", **ANSWER}
# None of these was made through the proxy. Each is given for Chat, and for Responses.
HISTORIES = {
    "text": ([*OPENING, ANSWER, user("Where?")], [*OPENING, ANSWER_ITEM, user("Where?")]),
    "tool": (
        [
            user("Why?"),
            {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "c1", "content": "1234 rows"},
            ANSWER,
            user("Where?"),
        ],
        [
            user("Why?"),
            {"type": "function_call", "call_id": "c1", **FUNCTION},
            {"type": "function_call_output", "call_id": "c1", "output": "1234 rows"},
            ANSWER_ITEM,
            user("Where?"),
        ],
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, missing):
    if "LLAMA_SERVER" not in os.environ:
        missing("llama.cpp is not installed: make test-llama-cpp")
    model = tmp_path_factory.mktemp("llama") / "tiny.gguf"
    subprocess.run([sys.executable, "-m", "tests.vendors.tiny_model", model], check=True)
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --offline --threads 1 --parallel 1 --temp 0 --n-predict 12"
    with subprocess.Popen([os.environ["LLAMA_SERVER"], "--model", model, *options.split()]) as process:
        yield process, f"http://127.0.0.1:{port}"
        process.kill()


@pytest.fixture
async def direct(server, http, stack):
    process, url = server

    async def is_up():
        assert process.poll() is None
        with contextlib.suppress(aiohttp.ClientError):
            return (await Api(http, url).request("GET", "/health")).ok

    await eventually(is_up)
    return await stack.enter_async_context(AsyncOpenAI(base_url=f"{url}/v1", api_key="token"))


@pytest.fixture
async def client(direct, start_proxy, stack):
    api = await start_proxy(str(direct.base_url))
    return await stack.enter_async_context(AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token"))


async def by_chat(client, messages, streams=False, **options):
    """The answer, and the length of the prompt."""
    request = {"model": "tiny", "messages": messages, **options}
    if streams:
        async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            completion = await stream.get_final_completion()
    else:
        completion = await client.chat.completions.create(**request)
    return completion.choices[0].message.content, completion.usage.prompt_tokens


async def by_responses(client, items, streams=False):
    if streams:
        async with client.responses.stream(model="tiny", input=items) as stream:
            response = await stream.get_final_response()
    else:
        response = await client.responses.create(model="tiny", input=items)
    return response.output_text, response.usage.input_tokens


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("history", HISTORIES)
async def test_a_history_that_the_proxy_never_saw(direct, client, history, streams):
    messages, items = HISTORIES[history]
    expected = await by_chat(direct, messages)
    assert expected[0].isalpha()
    assert await by_chat(client, messages, streams) == expected
    assert await by_responses(client, items, streams) == expected


@pytest.mark.parametrize("ask", [by_chat, by_responses])
async def test_a_history_that_it_recognises(direct, client, ask):
    messages = []
    for question in ("Why?", "Where?", "Since when?"):
        messages.append(user(question))
        answer, length = await ask(client, messages)
        assert (answer, length) == await by_chat(direct, messages)
        messages.append({"role": "assistant", "content": answer})


async def test_a_history_that_the_proxy_keeps(direct, client):
    first = await client.responses.create(model="tiny", input="Why?")
    second = await client.responses.create(model="tiny", input="Where?", previous_response_id=first.id)
    messages = [user("Why?"), {"role": "assistant", "content": first.output_text}, user("Where?")]
    assert (second.output_text, second.usage.input_tokens) == await by_chat(direct, messages)


async def test_a_function_with_no_parameters(direct, client):
    declared = {"tools": [{"type": "function", "function": {"name": "clock"}}], "tool_choice": "none"}
    assert await by_chat(client, [user("When?")], **declared) == await by_chat(direct, [user("When?")], **declared)
