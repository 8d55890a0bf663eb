"""The real openai package starts a turn, leaves, comes back and stops it."""

import openai
import pytest

from tests.sdk.asking import ANSWER_END, assert_ran_once, question, text_in
from tests.support.api import eventually


async def test_create_and_poll(client, simulator):
    created = await client.responses.create(**question(hold="tool:2"), background=True)
    assert (created.status, created.background) == ("in_progress", True)
    await simulator.wait("task", "holding")
    so_far = await client.responses.retrieve(created.id)
    assert (so_far.status, so_far.longtask["segments"]) == ("in_progress", 2) and so_far.output_text
    await simulator.release("task")

    async def ended():
        response = await client.responses.retrieve(created.id)
        return response.status != "in_progress" and response

    response = await eventually(ended)
    assert response.status == "completed"
    assert response.output_text.startswith(so_far.output_text) and response.output_text.endswith(ANSWER_END)
    await assert_ran_once(simulator, requests=3)


async def leave_in_mid_text(client):
    seen = []
    async with await client.responses.create(**question(hold="text:2"), background=True, stream=True) as stream:
        async for event in stream:
            seen.append(event)
            if event.type == "response.output_text.delta" and any(each.type == "keepalive" for each in seen):
                return seen
    raise AssertionError("the stream ended before its second segment")


async def test_resume_by_cursor(client, simulator):
    seen = await leave_in_mid_text(client)
    rest = await client.responses.retrieve(seen[0].response.id, stream=True, starting_after=seen[-1].sequence_number)
    await simulator.wait("task", "holding")
    await simulator.release("task")
    events = seen + [event async for event in rest]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].response.status == "completed"
    await assert_ran_once(simulator, requests=3)


async def test_resume_with_the_stream_helper(client, simulator):
    seen = await leave_in_mid_text(client)
    cursor = seen[-1].sequence_number
    async with client.responses.stream(response_id=seen[0].response.id, starting_after=cursor) as stream:
        await simulator.wait("task", "holding")
        await simulator.release("task")
        rest = [event async for event in stream]
        response = await stream.get_final_response()
    assert rest[0].sequence_number == cursor + 1
    replayed = [event async for event in await client.responses.retrieve(response.id, stream=True)]
    assert text_in(seen + rest) == text_in(replayed) and response.output_text.endswith(ANSWER_END)


async def test_cancel_keeps_the_text_and_ends_the_reader(client, simulator):
    created = await client.responses.create(**question(hold="text"), background=True)
    stream, seen = await client.responses.retrieve(created.id, stream=True), []
    with pytest.raises(openai.APIError) as raised:
        async for event in stream:
            if event.type == "response.output_text.delta" and not seen:
                seen.append(event)
                stopped = await client.responses.cancel(created.id)
    assert raised.value.code == "cancelled"
    assert (stopped.status, stopped.error, stopped.output[0].status) == ("cancelled", None, "incomplete")
    assert stopped.output_text.startswith(text_in(seen))
    assert (await client.responses.cancel(created.id)).output == stopped.output
    assert (await simulator.wait("task", "closed"))["requests"] == 1


async def test_an_idempotency_key_joins_the_same_turn(client, simulator):
    key = {"extra_headers": {"Idempotency-Key": "report-7"}}
    first, second = [await client.responses.create(**question(), **key) for _ in range(2)]
    assert (first.id, first.output) == (second.id, second.output)
    await assert_ran_once(simulator, requests=3)


async def test_delete(client):
    response = await client.responses.create(**question("echo"))
    await client.responses.delete(response.id)
    with pytest.raises(openai.NotFoundError):
        await client.responses.retrieve(response.id)
