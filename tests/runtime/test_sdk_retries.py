"""An OpenAI SDK that is cut off sends its request again, with no idempotency key."""

import asyncio

import pytest

from proxy.web.replies import ID_HEADER
from tests.support import wire
from tests.support.api import eventually


async def leave_and_be_missed(api, leave):
    async def noticed():
        return not api.proxy.state.service.presence.followed

    leave()
    await eventually(noticed)


@pytest.fixture
def first_try(agent, start_proxy):
    async def start(leave):
        api = await start_proxy(agent)
        opening = asyncio.create_task(api.using(X_Stainless_Retry_Count="0").stream())
        call = await agent.next_call()
        await call.send(wire.call())
        stream = await opening
        if leave:
            await leave_and_be_missed(api, stream.leave)
        return api, stream, call

    return start


async def test_a_retry_joins_the_turn_that_its_first_try_left(first_try, agent):
    api, first, call = await first_try(leave=True)
    again = await api.using(X_Stainless_Retry_Count="1").stream()
    await call.finish(wire.result(), *wire.said("Done"))
    assert ((await again.final())["id"], len(agent.calls)) == (first.id, 1)


async def test_so_does_a_retry_of_continue(first_try, agent):
    api, first, _ = await first_try(leave=False)
    await api.stop(first.id)
    path = f"/v1/responses/{first.id}/continue"
    asking = asyncio.create_task(api.using(X_Stainless_Retry_Count="0").request("POST", path, {"stream": True}))
    await (await agent.next_call()).send()
    left = await asking
    await leave_and_be_missed(api, left.close)
    again = await api.using(X_Stainless_Retry_Count="1").request("POST", path, {"stream": True})
    assert (again.headers[ID_HEADER], len(agent.calls)) == (left.headers[ID_HEADER], 2)


@pytest.mark.parametrize(
    ("leave", "headers", "question"),
    [
        (False, {}, "Why?"),
        (True, {"token": "other"}, "Why?"),
        (True, {"X_End_User": "other"}, "Why?"),
        (True, {"X_Stainless_Retry_Count": "0"}, "Why?"),
        (True, {}, "How?"),
    ],
    ids=["still followed", "another owner", "another user of one owner", "not a retry", "another body"],
)
async def test_any_other_request_gets_its_own_turn(first_try, agent, leave, headers, question):
    api, first, _ = await first_try(leave)
    opening = asyncio.create_task(api.using(**{"X_Stainless_Retry_Count": "1"} | headers).stream(question))
    await (await agent.next_call()).finish(*wire.said("Done"))
    assert (await (await opening).final())["id"] != first.id
