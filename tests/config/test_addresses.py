"""An agent's address as people paste it."""

import asyncio

import pytest

from proxy.config.loading import load
from proxy.config.settings import ConfigError
from tests.support import wire

HOST = "https://example.cloud.databricks.com"
APP = "https://planner-1.aws.databricksapps.com"


def route_of(pasted, **flags):
    return load(None, {"LONGTASK_AUTH_WORKSPACE": HOST}, upstream=pasted, **flags).routes[0]


@pytest.mark.parametrize(
    ("pasted", "upstream", "endpoint"),
    [
        ("localhost:8000/v1/", "http://localhost:8000/v1/responses", None),
        ("https://a.example/openai/v1?api-version=1", "https://a.example/openai/v1/responses?api-version=1", None),
        (f"{HOST}/ai-gateway/mlflow/v1", f"{HOST}/ai-gateway/mlflow/v1/responses", None),
        (f"{HOST}/ai-gateway", HOST, None),
        (f"{HOST}/ml/endpoints/mas-1a2b/metrics?o=123", HOST, "mas-1a2b"),
        (f"{HOST}/?o=123#mlflow/endpoints/mas-1a2b", HOST, "mas-1a2b"),
        (f"{HOST}/serving-endpoints/mas-1a2b", HOST, "mas-1a2b"),
        (f"{HOST}/api/2.0/serving-endpoints/mas-1a2b", HOST, "mas-1a2b"),
        (f"{HOST}/serving-endpoints/responses", f"{HOST}/serving-endpoints/responses", None),
        (f"{HOST}/serving-endpoints/a/invocations", f"{HOST}/serving-endpoints/a/invocations", None),
        (f"{HOST}/genie/rooms/01ef/chats/02ab?o=123", HOST, "01ef"),
        (f"{HOST}/api/2.0/genie/agents/01ef/responses", HOST, "01ef"),
        (f"{APP}/", f"{APP}/responses", None),
        ("https://a.example/my/agent", "https://a.example/my/agent", None),
    ],
)
def test_an_address_leads_to_its_agent(pasted, upstream, endpoint):
    route = route_of(pasted)
    assert (route.upstream, route.endpoint) == (upstream, endpoint)
    assert route.agent == ("genie" if "genie" in pasted else "supervisor")
    assert route.workspace_id == ("123" if "o=123" in pasted else None)
    assert type(route).model_validate(route.model_dump(exclude_unset=True)) == route


def test_a_durable_agents_address_gets_no_responses():
    assert route_of(APP, agent="durable").upstream == APP


@pytest.mark.parametrize(
    ("pasted", "flags", "cause"),
    [
        (f"{HOST}/ml/bricks/mas/configure/1a2b?o=1", {}, "upstream: this is a page of the workspace"),
        (f"{HOST}/apps/planner", {}, "App's own URL"),
        ("localhost:8000/v1/chat/completions", {}, "does not speak the Responses API"),
        (f"{HOST}/genie/rooms/01ef", {"agent": "durable"}, "agent differs"),
    ],
)
def test_an_address_that_is_no_agents_is_refused_with_the_cause(pasted, flags, cause):
    with pytest.raises(ConfigError, match=cause):
        route_of(pasted, **flags)


def test_a_workspace_in_azure_china_says_whose_a_token_is():
    assert load(None, {}, upstream="adb-1.2.databricks.azure.cn").asked_workspaces


@pytest.mark.parametrize("kind", ["supervisor", "background"])
async def test_a_turn_on_a_base_url_is_posted_to_its_responses(start_proxy, agent, kind):
    api = await start_proxy(f"{agent.url}/v1", agent=kind)
    asking = asyncio.create_task(api.post("/v1/responses", {"input": "Why?"}))
    call = await agent.next_call()
    await call.finish(*wire.said("So."))
    assert (call.path, (await asking)["status"]) == ("/v1/responses", "completed")
