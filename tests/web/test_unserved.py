"""Calls that common clients make, and that start no turn."""

import openai
import pytest


@pytest.fixture
async def client(stack, start_proxy, agent):
    api = await start_proxy(agent, match="analyst")
    return await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token"))


async def test_a_call_that_is_not_served_says_what_to_do_instead(client, agent):
    doubled = client.with_options(base_url=f"{client.base_url}responses")
    for call, advice in [
        (lambda: client.files.create(file=("a.csv", b"a,b\n" * 500_000), purpose="user_data"), "input_file"),
        (lambda: client.batches.list(), "background"),
        (lambda: client.embeddings.create(model="small", input="a"), "/serving-endpoints"),
        (lambda: client.post("/completions", cast_to=object), "/v1/chat/completions"),
        (lambda: client.chat.completions.retrieve("resp_1"), "under /v1/responses"),
        (lambda: client.vector_stores.list(), "agent's own server"),
        (lambda: client.models.delete("analyst"), "configuration"),
        (lambda: doubled.responses.create(model="analyst", input="a"), "base URL"),
        (lambda: client.post("/v1/responses", cast_to=object), "base URL"),
        (lambda: client.get("/nothing", cast_to=object), "/openapi.json"),
    ]:
        with pytest.raises(openai.NotFoundError) as raised:
            await call()
        assert advice in raised.value.body["message"]
    assert not agent.calls


@pytest.mark.parametrize("base", ["/v1", "/serving-endpoints"])
async def test_a_model_is_retrieved_by_its_name(stack, start_proxy, agent, base):
    api = await start_proxy(agent, match="analyst", routes=[{"name": "b", "match": "acme/b:1", "upstream": agent.url}])
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=api.url + base, api_key="token"))
    for name in ("analyst", "acme/b:1"):
        assert (await client.models.retrieve(name)).id == name
    assert (await api.get("/v1/models/other", 404))["error"]["code"] == "model_not_found" and not agent.calls
