"""The real openai package reads a turn, whole or broken."""

import openai
import pytest

from tests.sdk.asking import ANSWER_END, assert_ran_once, question, text_in

BREAKS = [("error", "agent_error"), ("cut", "agent_connection_lost"), ("timeout", "agent_timeout")]


def assert_whole(response):
    assert (response.status, response.longtask["segments"]) == ("completed", 3)
    assert response.output_text.endswith(ANSWER_END)
    calls = [item.call_id for item in response.output if item.type == "function_call"]
    assert len(set(calls)) == 6
    assert calls == [item.call_id for item in response.output if item.type == "function_call_output"]
    assert [each.type for each in response.output[-1].content[0].annotations] == ["url_citation"] * 2


async def test_a_raw_stream_has_one_lifecycle(client, simulator):
    events = [event async for event in await client.responses.create(**question(), stream=True)]
    lifecycle = [event.type for event in events if hasattr(event, "response")]
    assert lifecycle == ["response.created", "response.completed"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert text_in(events).endswith(ANSWER_END)
    assert_whole(events[-1].response)
    await assert_ran_once(simulator, requests=3)


async def test_the_stream_helper_builds_every_message_from_its_deltas(client, simulator):
    async with client.responses.stream(**question()) as stream:
        snapshots = {each.item_id: each.snapshot async for each in stream if each.type == "response.output_text.delta"}
        response = await stream.get_final_response()
    assert_whole(response)
    assert len(snapshots) == 7
    assert snapshots == {item.id: item.content[0].text for item in response.output if item.id in snapshots}
    await assert_ran_once(simulator, requests=3)


@pytest.mark.parametrize("heartbeat", [60, 0.01], ids=["at once", "after newlines"])
async def test_without_a_stream(connect, simulator, heartbeat):
    client, _ = await connect(server={"heartbeat": heartbeat})
    raw = await client.responses.with_raw_response.create(**question(delay=0.01))
    assert raw.text.startswith("\n") == (heartbeat < 1)
    assert_whole(raw.parse())
    await assert_ran_once(simulator, requests=3)


@pytest.mark.parametrize(("name", "code"), BREAKS)
async def test_a_broken_stream_raises_with_its_code(client, simulator, name, code):
    with pytest.raises(openai.APIError) as raised:
        async with client.responses.stream(**question(name)) as stream:
            await stream.until_done()
    assert raised.value.code == code
    await assert_ran_once(simulator, requests=1)


@pytest.mark.parametrize(("name", "code"), BREAKS)
async def test_a_failed_task_is_not_asked_for_again(client, simulator, name, code):
    assert client.max_retries > 0
    with pytest.raises(openai.InternalServerError) as raised:
        await client.responses.create(**question(name))
    assert (raised.value.status_code, raised.value.code) == (504, code)
    kept = await client.responses.retrieve(raised.value.response.headers["X-Longtask-Response-Id"])
    assert (kept.status, kept.error.code) == ("failed", code)
    await assert_ran_once(simulator, requests=1)


async def test_the_output_limit_is_an_incomplete_response_and_no_error(client):
    events = [event async for event in await client.responses.create(**question("output_limit"), stream=True)]
    assert (events[-1].type, events[-1].response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )


async def test_a_refusal_keeps_the_agents_status(start_simulator, start_proxy):
    api = await start_proxy(await start_simulator(tokens={"good": "ada"}))
    async with openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="expired") as client:
        with pytest.raises(openai.PermissionDeniedError):
            await client.responses.create(**question(), stream=True)
