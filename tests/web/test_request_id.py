"""The agent's X-Request-Id reaches the caller, who may need it for a support case."""

import asyncio

import pytest
from aiohttp import web

from tests.support import wire

ANSWER = b"".join(map(wire.frame, wire.said("Done"))) + wire.DONE


async def reply_to(api, agent, request_id, events=ANSWER, **body):
    asking = asyncio.create_task(api.request("POST", "/v1/responses", {"input": "Why?", **body}))
    headers = {"Content-Type": "text/event-stream", "X-Request-Id": request_id}
    (await agent.next_call()).respond(web.Response(body=events, headers=headers))
    reply = await asking
    await reply.read()
    return reply.status, reply.headers.get("X-Request-Id")


async def test_it_is_on_a_stream_an_answer_and_a_failure(agent, start_proxy):
    api = await start_proxy(agent)
    assert await reply_to(api, agent, "req-1", stream=True) == (200, "req-1")
    assert await reply_to(api, agent, "req-2") == (200, "req-2")
    assert await reply_to(api, agent, "req-3", wire.DONE) == (504, "req-3")


@pytest.mark.parametrize("request_id", ["é", "a\tb", "x" * 5000], ids=["not ASCII", "a tab", "too long"])
async def test_one_that_could_break_the_reply_is_left_out(agent, start_proxy, request_id):
    assert await reply_to(await start_proxy(agent), agent, request_id) == (200, None)
