"""The official Python client, in the current version and the one before."""

import asyncio
import contextlib

import pytest

from tests.support import wire
from tests.support.api import eventually

both_versions = pytest.mark.parametrize("mode", ["auto", "legacy"])


@contextlib.asynccontextmanager
async def client_of(api, mode, **options):
    # It takes over a second to load, which only these tests should pay.
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx2.AsyncClient(headers=api.headers, timeout=None) as http,
        Client(streamable_http_client(f"{api.url}/mcp", http_client=http), mode=mode, **options) as client,
    ):
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        yield client


def person(*said):
    """Fills in each form in turn, and keeps what it asked."""

    async def fill_in(context, form):
        from mcp.types import ElicitResult

        fill_in.asked.append(form.message)
        return ElicitResult(**said[len(fill_in.asked) - 1])

    fill_in.asked = []
    return fill_in


async def begin(client, agent, **options):
    calling = asyncio.create_task(client.call_tool("supervisor", {"input": "Why?"}, **options))
    return calling, await agent.next_call()


@both_versions
async def test_a_task_with_progress_and_a_follow_up(anns, agent, mode):
    told = []

    async def on_progress(progress, total, message):
        told.append(message)

    async with client_of(await anns(description="Knows our sales."), mode) as client:
        tools = (await client.list_tools()).tools
        assert [each.name for each in tools] == ["supervisor", "longtask_wait", "longtask_steer", "longtask_stop"]
        assert tools[0].description.startswith("Knows our sales.")

        calling, call = await begin(client, agent, progress_callback=on_progress)
        await call.finish(*wire.said("Let me look."), *wire.step(), wire.checkpoint())
        await (await agent.next_call()).finish(*wire.said("Because.", "m2"))
        result = await calling
        turn = result.structured_content
        assert (result.is_error, result.content[0].text, turn["answer"]) == (False, "Because.", "Because.")
        assert (turn["state"], turn["failure"], turn["pending"]) == ("completed", None, [])
        assert turn["id"] in told[0] and "Calling run_sql" in told and turn["id"] in result.content[1].text
        assert not [name for name in call.headers if name.lower().startswith("mcp-")]

        again = asyncio.create_task(
            client.call_tool("supervisor", {"input": "So?", "previous_response_id": turn["id"]})
        )
        call = await agent.next_call()
        await call.finish(*wire.said("So."))
        assert (await again).content[0].text == "So." and wire.texts(call.history)[-2:] == ["Because.", "So?"]


@both_versions
async def test_a_task_outlasts_its_call_and_is_steered_and_stopped(anns, agent, mode):
    async with client_of(await anns(mcp_wait=0.05), mode) as client:
        calling, call = await begin(client, agent)
        await call.send(wire.delta("Half"))
        result = await calling
        task = {"id": result.structured_content["id"]}
        assert (result.structured_content["state"], result.structured_content["answer"]) == ("running", None)
        assert f'longtask_wait with id "{task["id"]}"' in result.content[0].text and not result.is_error

        assert not (await client.call_tool("longtask_steer", task | {"input": "Only Europe"})).is_error
        await call.finish(wire.message("Half"), wire.checkpoint())
        call = await agent.next_call()
        assert call.history[-1] == wire.user("Only Europe")
        assert (await client.call_tool("longtask_wait", task)).structured_content["state"] == "running"

        stopped = await client.call_tool("longtask_stop", task)
        await call.closed_by_proxy()
        assert (stopped.is_error, stopped.structured_content["state"]) == (False, "cancelled")
        waited = await client.call_tool("longtask_wait", task)
        assert waited.is_error and waited.structured_content["answer"] is None


@both_versions
async def test_a_person_approves_denies_and_answers(anns, agent, mode):
    ann = person(
        {"action": "accept", "content": {"approve": True}},
        {"action": "decline"},
        {"action": "accept", "content": {"text": "Europe"}},
    )
    async with client_of(await anns(question_tools=["ask"]), mode, elicitation_callback=ann) as client:
        calling, call = await begin(client, agent)
        heard = []
        for request in (wire.approval("ap1"), wire.approval("ap2"), wire.call("q1", "ask", '{"q": "Where?"}')):
            await call.finish(*([wire.result("ap1")] if len(heard) == 1 else []), request)
            call = await agent.next_call()
            heard.append(call.history[-1])
        await call.finish(*wire.said("Sent."))
        assert (await calling).content[0].text == "Sent." and len(agent.calls) == 4
    assert [each.get("approve", each.get("output")) for each in heard] == [True, False, "Europe"]
    assert "send" in ann.asked[0] and "Where?" in ann.asked[2]


@both_versions
async def test_without_elicitation_the_result_links_to_the_playground(anns, agent, mode):
    api = await anns(approvals="text")
    async with client_of(api, mode) as client:
        calling, call = await begin(client, agent)
        await call.finish(wire.approval())
        result = await calling
        turn = result.structured_content
        assert (turn["state"], turn["answer"], turn["pending"][0]["item"]["name"]) == ("waiting", None, "send")
        assert f"{api.url}/playground/#{turn['id']} " in result.content[0].text

        # Nothing that the model can call approves it.
        for tool, key in (("longtask_steer", "id"), ("supervisor", "previous_response_id")):
            assert (await client.call_tool(tool, {key: turn["id"], "input": "approve"})).is_error
        assert (await client.call_tool("longtask_wait", {"id": turn["id"]})).structured_content == turn

        await api.answer(turn["id"], turn["pending"][0]["id"], approve=True)
        await (await agent.next_call()).finish(wire.result("ap1"), *wire.said("Sent."))
        assert (await client.call_tool("longtask_wait", {"id": turn["id"]})).content[0].text == "Sent."


@both_versions
async def test_cancelling_the_call_stops_the_turn(anns, agent, mode):
    api = await anns()
    began = asyncio.Event()

    async def on_progress(*_):
        began.set()

    async def is_cancelled():
        return (await api.get("/v1/responses"))["data"][0]["status"] == "cancelled"

    async with client_of(api, mode) as client:
        calling, call = await begin(client, agent, progress_callback=on_progress)
        await began.wait()
        calling.cancel()
        await call.closed_by_proxy()
        await eventually(is_cancelled)
