"""The stream helper of the real openai package reads turns that are steered, held and picked up."""

import openai
import pytest
from openai.types.responses import Response

from tests.sdk.asking import ANSWER_END, assert_ran_once, question


def notice(event):
    return event.longtask["event"] if event.type == "keepalive" else None


@pytest.mark.parametrize(("hold", "at", "requests"), [("tool", "checkpoint", 3), ("step", "step", 4)])
async def test_a_steered_turn(connect, simulator, hold, at, requests):
    client, api = await connect()
    async with client.responses.stream(**question(hold=hold)) as stream:
        created = await anext(stream)
        await simulator.wait("task", "holding")
        await api.steer(created.response.id, "Leave out APAC", at=at)
        if at == "checkpoint":
            await simulator.release("task")
        notices = [notice(event) async for event in stream]
        response = await stream.get_final_response()
    assert notices.count("steer_read") == 1
    assert 'You added: "Leave out APAC"' in response.output_text and response.output_text.endswith(ANSWER_END)
    assert {item.role for item in response.output if item.type == "message"} == {"assistant"}
    await assert_ran_once(simulator, requests)


@pytest.mark.parametrize(
    ("name", "answer", "reply"),
    [("approval", {"approve": True}, "You approved"), ("question", {"text": "Bookings"}, 'You answered: "Bookings"')],
)
async def test_a_held_turn(connect, simulator, name, answer, reply):
    client, _ = await connect(approvals="hold", question_tools=["ask_user"])
    async with client.responses.stream(**question(name)) as stream:
        turn_id = (await anext(stream)).response.id
        async for event in stream:
            if notice(event) == "waiting":
                assert (await client.responses.retrieve(turn_id)).status == "in_progress"
                body = {"id": event.longtask["pending"][0]["id"], **answer}
                await client.post(f"/responses/{turn_id}/answers", body=body, cast_to=Response)
        response = await stream.get_final_response()
    assert response.id == turn_id and reply in response.output_text
    await assert_ran_once(simulator, requests=2)


async def test_an_approval_that_the_app_answers_in_its_next_request(client, simulator):
    async with client.responses.stream(**question("approval")) as stream:
        asking = await stream.get_final_response()
    request = asking.output[-2]
    assert request.type == "mcp_approval_request"
    answer = {"type": "mcp_approval_response", "id": request.id, "approval_request_id": request.id, "approve": True}
    follow_up = question("approval") | {"input": [answer], "previous_response_id": asking.id}
    async with client.responses.stream(**follow_up) as stream:
        response = await stream.get_final_response()
    assert response.output[0].call_id == request.id and "You approved" in response.output_text
    await assert_ran_once(simulator, requests=2)


async def test_suggestions_are_beside_the_text(connect):
    client, _ = await connect(next_actions=True)
    async with client.responses.stream(**question("suggestions")) as stream:
        response = await stream.get_final_response()
    assert response.output_text.endswith(ANSWER_END) and len(response.longtask["next_actions"]) == 3


async def test_a_recovered_turn(connect, simulator):
    client, _ = await connect(recover=1)
    async with client.responses.stream(**question("cut")) as stream:
        response = await stream.get_final_response()
    assert "incomplete" in [item.status for item in response.output] and response.output_text.endswith(ANSWER_END)
    await assert_ran_once(simulator, requests=2)


async def test_continue_after_a_failure(client, simulator):
    with pytest.raises(openai.APIStatusError) as raised:
        await client.responses.create(**question("error"))
    turn_id = raised.value.response.headers["X-Longtask-Response-Id"]
    response = await client.post(f"/responses/{turn_id}/continue", cast_to=Response)
    assert response.previous_response_id == turn_id and response.output_text.endswith(ANSWER_END)
    await assert_ran_once(simulator, requests=2)
