"""Databricks' LongRunningAgentServer, with a handler that follows the test's settings."""

import os

import mlflow
from databricks_ai_bridge.long_running import LongRunningAgentServer, db
from mlflow.genai.agent_server import stream

from tests.vendors.servers.hosting import PlainPostgres, serve, settings
from tests.vendors.servers.sources import remote, responses_events


@stream()
async def handle(request):
    now, body = settings(), request.model_dump(exclude_none=True)
    if now["source"] == "remote":
        events = remote(now["url"], body)
    else:
        events = responses_events(now, body["input"], body.get("custom_inputs"))
    async for event in events:
        yield event


if __name__ == "__main__":
    mlflow.tracing.disable()
    if settings()["database"]:
        os.environ["LAKEBASE_INSTANCE_NAME"] = "plain-postgres"
        db.AsyncLakebaseSQLAlchemy = PlainPostgres
    timers = {"poll_interval_seconds": 0.05, "heartbeat_interval_seconds": 0.5, "heartbeat_stale_threshold_seconds": 5}
    serve(LongRunningAgentServer(**timers if settings()["quick"] else {}).app)
