import asyncio
import json

import pytest

from tests.simulator.agent_client import Agent, Stream, read_until_cut

PATH = "/api/2.0/genie/agents/sales/responses"


@pytest.fixture
async def agent(aiohttp_client):
    started = await Agent.start(aiohttp_client)
    await started.http.post("/simulator/genie/sales", json={"task": "t"})
    return started


def question(text, **more):
    return {"input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}], **more}


async def ask(agent, text, **more):
    response = await agent.http.post(PATH, json=question(text, **more))
    assert response.status == 200, await response.text()
    return Stream(await response.read())


async def test_an_answer_comes_as_whole_items_with_its_query_and_rows(agent):
    stream = await ask(agent, "short")
    assert stream.raw.startswith(b"event: response.created\n")
    kinds = [event["type"].removeprefix("response.") for event in stream.events]
    assert kinds == ["created", *["output_item.added", "output_item.done"] * 7, "completed"]
    step = ["reasoning", "function_call", "function_call_output"]
    assert [item["type"] for item in stream.items] == [*step, *step, "message"]
    assert json.loads(stream.items[4]["arguments"])["sql"].startswith("SELECT region, quarter")
    assert (stream.events[5]["item"]["output"], stream.events[5]["item"]["status"]) == ("", "in_progress")
    metadata = stream.items[-1]["content"][1]["metadata"]
    assert [column["name"] for column in metadata["columns"]] == ["Region", "Q2", "Q3", "Change"]
    assert metadata["preview_rows"][1] == ["EMEA", "$14.8M", "$13.6M", "-8.1%"]
    assert stream.events[0]["response"]["conversation_id"] == stream.events[-1]["response"]["conversation_id"]


async def test_a_follow_up_needs_only_the_conversation_s_id(agent):
    conversation = (await ask(agent, "long")).events[0]["response"]["conversation_id"]
    await ask(agent, "quick: and APAC?", conversation_id=conversation)
    assert (await agent.stats())["user_messages"] == ["long", "quick: and APAC?"]
    await agent.assert_finished_with_each_tool_run_once(8)
    elsewhere = await agent.http.post(PATH.replace("sales", "hr"), json=question("Hi", conversation_id=conversation))
    assert elsewhere.status == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"input": "short"}, 400),
        ({"input": question("short")["input"] * 2}, 400),
        ({"input": [{"role": "user", "content": "short"}]}, 400),
        (question("short", databricks_options={}), 400),
        (question("short", stream=False), 400),
        (question("approval"), 400),
        (question("short", conversation_id="unknown"), 404),
    ],
)
async def test_what_it_refuses(agent, body, status):
    assert (await agent.http.post(PATH, json=body)).status == status
    assert (await agent.stats())["runs"] == 0


async def test_the_work_goes_on_until_the_sdk_cancels_it(agent):
    await agent.http.post("/simulator/genie/sales", json={"task": "t", "cut": "tool", "hold": "tool"})
    created = (await read_until_cut(await agent.http.post(PATH, json=question("long")))).events[0]["response"]
    go_on = {"text": "Continue the task", "conversation_id": created["conversation_id"]}
    assert (await agent.http.post(PATH, json=question(**go_on))).status == 409

    def cancel():
        # It takes seconds to import, which only the worker that runs this should pay.
        from databricks.sdk import WorkspaceClient

        workspace = WorkspaceClient(host=str(agent.http.make_url("")), token="none", auth_type="pat")
        return workspace.genie.genie_cancel_response("sales", created["conversation_id"], created["id"])

    assert (await asyncio.to_thread(cancel)).status.value == "CANCELLED"
    await agent.wait("cancelled")
    await ask(agent, **go_on)
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_a_conversation_lists_its_questions_and_items_in_pages(agent):
    stream = await ask(agent, "short")
    response = stream.events[0]["response"]
    url = PATH.replace("responses", f"conversations/{response['conversation_id']}/items")
    first = await (await agent.http.get(url, params={"limit": 3})).json()
    rest = await (await agent.http.get(url, params={"after": first["last_id"]})).json()
    assert (first["has_more"], rest["has_more"], rest["status"]) == (True, False, "completed")
    assert first["first_id"].endswith("_input") and [*first["data"][1:], *rest["data"]] == stream.items
    assert (await (await agent.http.get(url, params={"order": "desc"})).json())["data"][0] == stream.items[-1]
