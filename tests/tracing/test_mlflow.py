"""MLflow's own server as the receiver. `make test-tracing` installs it and names its command in MLFLOW."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
from collections import Counter

import aiohttp
import pytest

from tests.support.api import Api, eventually, scenario
from tests.support.ports import free_port

pytestmark = [pytest.mark.soak, pytest.mark.timeout(400)]

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@pytest.fixture
async def mlflow(http, tmp_path, missing):
    if "MLFLOW" not in os.environ:
        missing("MLflow's server is not installed: make test-tracing")
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///ml.db"]
    server = subprocess.Popen(
        [os.environ["MLFLOW"], "server", *options], cwd=tmp_path, env=os.environ | OFFLINE, start_new_session=True
    )
    api = Api(http, f"http://127.0.0.1:{port}")

    async def is_up():
        assert server.poll() is None
        with contextlib.suppress(aiohttp.ClientError):
            return (await api.request("GET", "/health")).ok

    try:
        await eventually(is_up, 300)
        yield api
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


async def test_mlflow_shows_an_agent_with_its_tools_and_tokens(mlflow, simulator, servers, http):
    environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": mlflow.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-mlflow-experiment-id=0"}
    server = await asyncio.to_thread(servers.proxy, simulator.url, environ=environ)
    turn = await (await Api(http, server.url).stream(**scenario(lifecycle=True))).final()
    location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}

    async def ended_traces():
        found = await mlflow.post("/api/3.0/mlflow/traces/search", {"locations": [location]})
        return [each for each in found.get("traces", ()) if each["state"] == "OK"]

    (trace,) = await eventually(ended_traces, 60)
    spans = (await mlflow.get(f"/api/3.0/mlflow/traces/get?trace_id={trace['trace_id']}"))["trace"]["spans"]
    attributes = [each for span in spans for each in span["attributes"]]
    types = Counter(each["value"]["string_value"] for each in attributes if each["key"] == "mlflow.spanType")
    calls = sum(item["type"] == "mcp_call" for item in turn["output"])
    assert (types["AGENT"], types["TOOL"], len(spans)) == (1, calls, 1 + calls + turn["longtask"]["segments"])
    assert json.loads(trace["trace_metadata"]["mlflow.trace.tokenUsage"]).items() <= turn["usage"].items()
