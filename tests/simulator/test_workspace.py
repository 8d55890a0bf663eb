import asyncio

import pytest

from tests.simulator.agent_client import PATH, Agent, body, user

ME = "/api/2.0/preview/scim/v2/Me"


async def test_tokens_are_checked_added_and_expired(aiohttp_client):
    agent = await Agent.start(aiohttp_client, tokens={})

    async def ask(headers):
        await (await agent.http.post(PATH, json=body([user("echo")]), headers=headers)).read()

    bearer = {"Authorization": "Bearer one"}
    await ask({})
    await agent.http.post("/simulator/tokens", json={"token": "one", "user": "analyst"})
    await ask(bearer)
    assert (await (await agent.http.get(ME, headers=bearer)).json())["userName"] == "analyst"
    await agent.http.delete("/simulator/tokens/one")
    await ask(bearer)
    stats = await agent.stats()
    assert stats["statuses"] == [401, 200, 403]
    assert (stats["users"], stats["tokens"]) == ([None, "analyst", None], [None, "one", "one"])


async def test_without_tokens_nobody_is_named(aiohttp_client):
    agent = await Agent.start(aiohttp_client)
    assert (await agent.http.get(ME, headers={"Authorization": "Bearer one"})).status == 403


async def test_the_real_sdk_signs_in_with_oauth(aiohttp_client):
    # It takes seconds to import, which only the worker that runs this should pay.
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.errors import PermissionDenied

    agent = await Agent.start(aiohttp_client, tokens={})
    workspace = await asyncio.to_thread(
        WorkspaceClient,
        host=str(agent.http.make_url("")),
        client_id="simulator-client",
        client_secret="simulator-secret",
        auth_type="oauth-m2m",
    )
    assert (await asyncio.to_thread(workspace.current_user.me)).user_name == "simulator-client"
    endpoint = await asyncio.to_thread(workspace.serving_endpoints.get, "mas-1")
    assert endpoint.task == "agent/v1/responses"
    assert [entity.name for entity in endpoint.config.served_entities] == ["mas-1-1"]
    await agent.http.delete("/simulator/oauth-tokens")
    with pytest.raises(PermissionDenied):
        await asyncio.to_thread(workspace.current_user.me)


async def test_a_chat_model_answers_messages(aiohttp_client):
    agent = await Agent.start(aiohttp_client)
    response = await agent.http.post("/serving-endpoints/databricks-chat/invocations", json={"messages": [user("Hi")]})
    assert (await response.json())["choices"][0]["message"]["role"] == "assistant"
