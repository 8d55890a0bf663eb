"""The calls of Databricks' Streamlit template (e2e-chatbot-app), as read from its source. The app itself is not run."""

import asyncio
import uuid

import pytest
from databricks.sdk import WorkspaceClient
from mlflow.deployments import get_deploy_client
from mlflow.types.responses import ResponsesAgentStreamEvent

from tests.sdk.asking import ANSWER_END
from tests.support import wire


class App:
    """Shows and keeps messages, calls and results. It drops every other item, and the id of each."""

    def __init__(self, endpoint):
        self.endpoint, self.history = endpoint, []

    async def say(self, text):
        """The text that is shown in reply."""
        self.history.append({"role": "user", "content": text})
        kept = await asyncio.to_thread(lambda: [each for item in self._items() for each in kept_of(item)])
        self.history += kept
        return "".join(wire.texts(kept))

    def _items(self):
        inputs = {"input": self.history, "context": {}, "stream": True}
        for event in get_deploy_client("databricks").predict_stream(endpoint=self.endpoint, inputs=inputs):
            if item := getattr(ResponsesAgentStreamEvent.model_validate(event), "item", None):
                yield item


def kept_of(item):
    if item["type"] == "message":
        for text in filter(None, (part.get("text") for part in item["content"])):
            content = [{"type": "output_text", "text": text}]
            yield {"type": "message", "id": str(uuid.uuid4()), "role": "assistant", "content": content}
    elif item["type"] == "function_call":
        yield {"id": item["call_id"]} | {key: item[key] for key in ("type", "call_id", "name", "arguments")}
    elif item["type"] == "function_call_output":
        yield {key: item[key] for key in ("type", "call_id", "output")}


async def test_it_finds_what_it_reads_at_its_start(gateway):
    await gateway()
    endpoint = await asyncio.to_thread(lambda: WorkspaceClient().serving_endpoints.get("supervisor"))
    assert endpoint.task == "agent/v1/responses" and all(each.name for each in endpoint.config.served_entities)


async def test_the_long_task_then_an_approval_then_a_follow_up(gateway):
    await gateway()
    app = App("supervisor")
    assert (await app.say("Why did revenue slow?")).endswith(ANSWER_END)
    assert "Reply `approve`" in await app.say("Publish it, after approval?")
    assert "You approved" in await app.say("approve")
    assert (await app.say("A quick one?")).endswith(ANSWER_END)


@pytest.mark.parametrize(("reply", "is_granted"), [("Approve", True), ("deny", False), ("Not yet", False)])
async def test_the_agent_gets_the_request_that_the_app_dropped_with_its_answer(gateway, agent, reply, is_granted):
    await gateway()
    app = App("scripted")
    asking = asyncio.create_task(app.say("Send it"))
    await (await agent.next_call()).finish(*wire.said("Ready."), *wire.step(), wire.approval())
    assert "`send`" in await asking
    asking = asyncio.create_task(app.say(reply))
    call = await agent.next_call()
    await call.finish(wire.message("Done."))
    assert await asking == "Done."
    request, answer = (item for item in call.history if item.get("type", "").startswith("mcp_approval"))
    assert (answer["approval_request_id"], answer["approve"]) == (request["id"], is_granted)
