"""An OpenAI SDK that is cut off sends its request again, with no idempotency key."""

import asyncio

import pytest

from tests.support import wire
from tests.support.api import eventually


@pytest.fixture
def first_try(agent, start_proxy):
    async def start(leave):
        api = await start_proxy(agent)
        opening = asyncio.create_task(api.using(X_Stainless_Retry_Count="0").stream())
        call = await agent.next_call()
        await call.send(wire.call())
        stream = await opening

        async def noticed():
            return not api.proxy.state.service.presence.followed

        if leave:
            stream.leave()
            await eventually(noticed)
        return api, stream, call

    return start


async def test_a_retry_joins_the_turn_that_its_first_try_left(first_try, agent):
    api, first, call = await first_try(leave=True)
    again = await api.using(X_Stainless_Retry_Count="1").stream()
    await call.finish(wire.result(), *wire.said("Done"))
    assert ((await again.final())["id"], len(agent.calls)) == (first.id, 1)


@pytest.mark.parametrize(
    ("leave", "token", "count", "question"),
    [(False, None, "1", "Why?"), (True, "other", "1", "Why?"), (True, None, "0", "Why?"), (True, None, "1", "How?")],
    ids=["still followed", "another owner", "not a retry", "another body"],
)
async def test_any_other_request_gets_its_own_turn(first_try, agent, leave, token, count, question):
    api, first, _ = await first_try(leave)
    opening = asyncio.create_task(api.using(token, X_Stainless_Retry_Count=count).stream(question))
    await (await agent.next_call()).finish(*wire.said("Done"))
    assert (await (await opening).final())["id"] != first.id
