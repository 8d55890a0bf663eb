"""Chat apps on Databricks' libraries, which know only Databricks' paths."""

import asyncio

import pytest
from databricks_langchain import ChatDatabricks
from databricks_openai import DatabricksOpenAI
from mlflow.deployments import get_deploy_client
from mlflow.types.responses import ResponsesAgentResponse, ResponsesAgentStreamEvent

from tests.clients import apps
from tests.clients.langchain_app import langchain_app
from tests.clients.openai_apps import responses_app
from tests.support import wire


def mlflow_output(history, streams):
    client = get_deploy_client("databricks")
    request = {"endpoint": "analyst", "inputs": {"input": history}}
    if not streams:
        reply = dict(client.predict(**request))
        ResponsesAgentResponse.model_validate(reply)
        return reply["output"]
    events = list(client.predict_stream(**request))
    for event in events:
        ResponsesAgentStreamEvent.model_validate(event)
        if event["type"] == "error":
            raise RuntimeError(event["message"])
    return [event["item"] for event in events if event["type"] == "response.output_item.done"]


def mlflow_app(setup):
    history = []

    async def say(text):
        history.append(wire.user(text))
        output = await asyncio.to_thread(mlflow_output, history, setup.streams)
        history.extend(output)
        return "".join(wire.texts(output))

    return say


def databricks_openai_app(setup):
    return responses_app(DatabricksOpenAI(), setup)


def databricks_langchain_app(setup):
    return langchain_app(ChatDatabricks(endpoint="analyst", use_responses_api=True), setup)


class SignedIn:
    @pytest.fixture
    def path(self):
        return "/serving-endpoints"

    @pytest.fixture(autouse=True)
    def environment(self, api, setup, monkeypatch):
        monkeypatch.setenv("DATABRICKS_HOST", api.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", setup.token)


class TestWithTools(SignedIn, apps.AnyApp):
    @pytest.fixture(params=[databricks_openai_app, databricks_langchain_app], ids=["openai", "langchain"])
    def build(self, request):
        return request.param


class TestMlflow(SignedIn, apps.AppWithoutTools):
    def sign_of(self, ending, way):
        """`predict` raises only on a body that breaks off."""
        return "ChunkedEncodingError" if way == "late" else super().sign_of(ending, way)

    @pytest.fixture
    def has_tool(self):
        return False

    @pytest.fixture
    def build(self):
        return mlflow_app
