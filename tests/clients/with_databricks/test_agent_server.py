"""The proxy's real command in front of a server that shares nothing with it or with the simulator."""

import sys
from pathlib import Path

import openai
import pytest

from tests.support.processes import Server, Servers


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("agent-server")) as servers:
        script = Path(__file__).with_name("counting_agent.py")
        agent = servers.enter_context(Server(script, command=[sys.executable], cwd=servers.folder))

        def start(path):
            proxy = servers.proxy(agent.url + path, store={"url": "sqlite://"})
            return servers.enter_context(openai.OpenAI(base_url=proxy.url, api_key="token"))

        yield start


@pytest.fixture(scope="module")
def client(connect):
    return connect("/invocations")


def test_three_requests_are_one_stream(client):
    with client.responses.stream(model="counter", input="Count.") as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        response = stream.get_final_response()
    assert text == response.output_text == "Counted 1 2 3"
    assert (response.longtask["segments"], len({item.call_id for item in response.output[:-1]})) == (3, 3)


def test_an_exception_in_the_agent_is_a_failure_with_its_cause(client):
    with pytest.raises(openai.APIStatusError) as raised:
        client.responses.create(model="counter", input="Count.", extra_body={"custom_inputs": {"fail_at": 2}})
    status = client.responses.retrieve(raised.value.response.headers["X-Longtask-Response-Id"]).longtask
    assert status["failure"]["code"] == "agent_error" and "cannot count to 2" in status["failure"]["detail"]
    assert (status["segments"], len(status["never_returned"])) == (2, 1)


def test_a_validating_server_accepts_the_request_and_its_trace_id_arrives(connect):
    asked = {"model": "counter", "input": "Count.", "extra_headers": {"x-mlflow-return-trace-id": "true"}}
    with connect("/validated/responses").responses.stream(**asked) as stream:
        traced = [event for event in stream if getattr(event, "trace_id", None)]
        assert stream.get_final_response().output_text == "Counted 1"
    assert [event.type for event in traced] == ["keepalive"]
