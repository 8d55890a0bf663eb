"""One owner's open connections leave room for the others."""

import asyncio
import resource

import aiohttp
import pytest
from aiohttp import web

from tests.support.api import Api, eventually
from tests.support.processes import Server
from tests.support.sockets import Socket


async def test_by_default_readers_cannot_use_up_the_open_files(agent, http, tmp_path):
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= 256
    with Server(
        "serve", "--upstream", agent.url, "--port", 0, cwd=tmp_path, forked=True, open_files=(96, 96)
    ) as server:
        ann, bob = (Api(http, server.url).using(name) for name in ("ann", "bob"))
        turn_id = await ann.start()
        replies = []
        for _ in range(120):
            replies.append(reply := await ann.request("GET", f"/v1/responses/{turn_id}?stream=true"))
            if reply.status != 200:
                assert (reply.status, (await reply.json())["error"]["code"]) == (429, "owner_limit_reached")
        assert sum(reply.status == 200 for reply in replies) == 24
        await bob.resume(await bob.start())
        assert (await ann.stop(turn_id))["status"] == "cancelled"


async def test_by_default_background_turns_cannot_use_up_the_open_files(agent, http, tmp_path):
    with Server(
        "serve", "--upstream", agent.url, "--port", 0, cwd=tmp_path, forked=True, open_files=(96, 96)
    ) as server:
        api = Api(http, server.url).using("ann")
        for _ in range(48):
            await api.start()
        refused = await api.post("/v1/responses", {"input": "Why?", "background": True}, 503)
        assert refused["error"]["code"] == "too_many_turns"


async def test_by_default_idle_sockets_cannot_take_every_slot(start_proxy, agent, stack):
    api = await start_proxy(agent, server={"max_turns": 4})
    sockets = [await Socket.open(stack, api.using("ann")) for _ in range(2)]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
        await Socket.open(stack, api.using("ann"))
    await Socket.open(stack, api.using("bob"))
    await sockets[0].close()

    async def has_room():
        return len(api.proxy.state.gateway.seats.tasks) == 2

    await eventually(has_room)
    await Socket.open(stack, api.using("ann"))


async def test_a_relayed_call_takes_a_seat_and_gives_it_back(start_proxy, agent):
    api = await start_proxy(agent, limits={"readers_per_owner": 1})
    path, body = "/serving-endpoints/chat/completions", {"model": "databricks-small"}
    for _ in range(2):
        asking = asyncio.create_task(api.post(path, body))
        call = await agent.next_call()
        await api.post(path, body, 429)
        call.respond(web.json_response({}))
        await asking

        async def is_free():
            return not api.proxy.state.gateway.seats.tasks

        await eventually(is_free)
