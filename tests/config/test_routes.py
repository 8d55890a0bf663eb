"""The effect of the route settings that choose where a request goes, and of those that no other test changes."""

import asyncio

import pytest

from tests.support import wire

TURN = {"input": [wire.user("Why?")], "background": True}


@pytest.mark.parametrize(
    ("path", "model", "route"),
    [
        ("/v1/responses", "mas-1", "first"),
        ("/v1/responses", "mas-22", "second"),
        ("/v1/responses", "MAS-1", "rest"),
        ("/v1/responses", None, "rest"),
        ("/serving-endpoints/mas-22/invocations", "mas-1", "second"),
    ],
)
async def test_the_first_match_wins_on_the_path_else_on_the_model(agent, start_proxy, path, model, route):
    others = [
        {"name": "second", "upstream": f"{agent.url}/second", "match": "mas-*"},
        {"name": "rest", "upstream": f"{agent.url}/rest"},
    ]
    api = await start_proxy(f"{agent.url}/first", match="mas-?", routes=others)
    await api.post(path, TURN | {"model": model})
    assert (await agent.next_call()).path == f"/{route}"


@pytest.mark.parametrize(
    ("path", "sent_to", "model"),
    [
        ("/v1/responses", "/serving-endpoints/responses", "mas-1"),
        ("/invocations", "/serving-endpoints/responses", "mas-1"),
        ("/ai-gateway/mlflow/v1/responses", "/ai-gateway/mlflow/v1/responses", "mas-1"),
        ("/serving-endpoints/alias/invocations", "/serving-endpoints/mas-1/invocations", None),
    ],
)
async def test_endpoint_replaces_the_name_that_the_client_used(agent, start_proxy, path, sent_to, model):
    await (await start_proxy(agent, endpoint="mas-1")).post(path, TURN)
    call = await agent.next_call()
    assert (call.path, call.body.get("model")) == (sent_to, model)


async def test_an_exact_url_keeps_its_query_beside_the_callers(agent, start_proxy):
    await (await start_proxy(f"{agent.url}/agent?v=1")).post("/v1/responses?w=a%20b", TURN)
    assert (await agent.next_call()).request.raw_path == "/agent?v=1&w=a%20b"


async def test_retry_statuses_say_which_refusals_are_sent_again(agent, start_proxy):
    api = await start_proxy(agent, retry_statuses=[502])
    turn_id = await api.start()
    (await agent.next_call()).refuse(502)
    (await agent.next_call()).refuse(429)
    response = await (await api.resume(turn_id)).final()
    assert response["longtask"]["failure"]["code"] == "agent_rate_limited" and len(agent.calls) == 2


@pytest.mark.parametrize(
    ("events", "path", "has_added"),
    [
        ("auto", "/v1/responses", True),
        ("auto", "/invocations", False),
        ("full", "/invocations", True),
        ("bare", "/v1/responses", False),
    ],
)
async def test_events_says_whether_lifecycle_events_are_made_up(agent, start_proxy, events, path, has_added):
    opening = asyncio.create_task((await start_proxy(agent, events=events)).stream(TURN["input"], path))
    await (await agent.next_call()).finish(*wire.said("Hi"))
    assert ("response.output_item.added" in [each["type"] for each in await (await opening).rest()]) == has_added
