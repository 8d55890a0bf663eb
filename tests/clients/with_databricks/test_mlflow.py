import asyncio

import pytest
from databricks.sdk import WorkspaceClient
from mlflow.deployments import get_deploy_client
from mlflow.types.responses import ResponsesAgentResponse, ResponsesAgentStreamEvent

from tests.clients import matrix
from tests.sdk.asking import assert_ran_once
from tests.support import wire
from tests.support.api import scenario


def events_of(endpoint, extra):
    return get_deploy_client("databricks").predict_stream(endpoint=endpoint, inputs={"input": matrix.QUESTION, **extra})


@matrix.blocking
def predict_stream(url, endpoint, extra):
    for event in events_of(endpoint, extra):
        # Databricks' Streamlit template does this, and runs the task again if it raises.
        ResponsesAgentStreamEvent.model_validate(event)
        if event["type"] == "response.output_text.delta":
            yield event["delta"]
        elif event["type"] == "error":
            raise RuntimeError(event["message"])


@matrix.blocking
def predict(url, endpoint, extra):
    reply = get_deploy_client("databricks").predict(endpoint=endpoint, inputs={"input": matrix.QUESTION, **extra})
    ResponsesAgentResponse.model_validate(dict(reply))
    yield from wire.texts(reply["output"])


class TestPredictStream(matrix.StreamingClient):
    @pytest.fixture
    def client(self):
        return predict_stream


class TestPredict(matrix.WaitingClient):
    @pytest.fixture
    def client(self):
        return predict


async def test_without_databricks_sdk_a_failure_is_not_repeated_either(gateway, simulator, monkeypatch):
    api = await gateway()
    for name in ("AUTH_TYPE", "CLIENT_ID", "CLIENT_SECRET"):
        monkeypatch.delenv(f"DATABRICKS_{name}")
    monkeypatch.setenv("DATABRICKS_TOKEN", "token")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    assert matrix.FAILED in (await predict(api.url, "supervisor", scenario("error"))).error
    await assert_ran_once(simulator, requests=1)


@pytest.mark.parametrize("name", ["long", "timeout", "output_limit", "approval"])
async def test_an_app_that_appends_the_item_of_every_event_shows_each_once(gateway, name):
    await gateway()
    events = await asyncio.to_thread(lambda: list(events_of("supervisor", scenario(name))))
    parsed = [ResponsesAgentStreamEvent.model_validate(event) for event in events]
    shown = [event.item for event in parsed if hasattr(event, "item")]
    assert wire.unphased(shown) == wire.unphased(events[-1]["response"]["output"])


async def test_endpoint_metadata_and_chat_models_are_relayed(gateway):
    def call():
        inputs = {"messages": matrix.QUESTION}
        chat = get_deploy_client("databricks").predict(endpoint="databricks-simulated-chat", inputs=inputs)
        return WorkspaceClient().serving_endpoints.get("supervisor").task, chat["choices"][0]["message"]["content"]

    await gateway()
    assert await asyncio.to_thread(call) == ("agent/v1/responses", "Hello from the simulated chat model.")


async def test_newlines_keep_it_waiting_past_its_timeout(gateway, monkeypatch):
    monkeypatch.setenv("MLFLOW_DEPLOYMENT_PREDICT_TIMEOUT", "3")
    api = await gateway(heartbeat=0.1)
    silent = [scenario("short", task=key, steps=1, delay=4) for key in ("whole", "streamed")]
    for seen in await asyncio.gather(
        predict(api.url, "supervisor", silent[0]), predict_stream(api.url, "supervisor", silent[1])
    ):
        matrix.assert_answered(seen)
