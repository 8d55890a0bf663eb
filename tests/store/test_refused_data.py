"""Data that the store cannot take ends its own turn, and every other turn goes on."""

import asyncio
import resource
import secrets
import sys

import pytest

from tests.support import wire
from tests.support.api import Api

MB = 10**6
# A tool's result is stored as a text. A turn's output, and an input, are stored in rows of their own.
RULES = {
    "result": "ALTER TABLE {0}.texts ADD CHECK (length(text) < 1000000)",
    "input": "ALTER TABLE {0}.entries ADD CHECK (length(shown) < 1000000)",
    "output": "ALTER TABLE {0}.turns ADD CHECK (output_size < 1000000)",
}


@pytest.fixture
def start_limited(agent, http, servers, start_proxy, config, request):
    """Starts a proxy whose store takes nothing of 5 MB: SQLite for want of room, and PostgreSQL by a rule."""

    async def start(what):
        if "schema" in config:
            api = await start_proxy(agent, store=config)
            await request.getfixturevalue("cluster").fetch(RULES[what].format(config["schema"]))
            return api
        if sys.platform != "linux":
            pytest.skip("only Linux limits another process's files")
        server = await asyncio.to_thread(servers.proxy, agent.url, store=config)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4 * MB, 4 * MB))
        return Api(http, server.url)

    return start


async def begun(api, agent, **body):
    opening = asyncio.create_task(api.stream(**body))
    call = await agent.next_call()
    await call.send(*wire.step())
    stream = await opening
    await stream.until("response.output_item.done")
    return stream, call


async def test_a_result_that_is_refused_fails_its_turn_alone(start_limited, agent):
    api = await start_limited("result")
    ada, bob = api.using("ada"), api.using("bob")
    (large, large_call), (other, other_call) = await begun(ada, agent), await begun(bob, agent)
    await large_call.send(*wire.step("c2", secrets.token_hex(5 * MB // 2)))
    await other_call.send(wire.delta("Do"))
    final = await large.final(gaps=True)
    assert (final["status"], final["error"]["code"]) == ("failed", "turn_not_stored")
    assert final["output"][0]["output"] == "42" and await ada.turn(large.id) == final
    await large_call.closed_by_proxy()

    await other_call.finish(wire.delta("ne"), wire.message("Done"))
    assert (await other.final())["status"] == "completed"
    await api.get("/readyz")
    continued = await ada.post(f"/v1/responses/{large.id}/continue", {"background": True})
    call = await agent.next_call()
    assert "42" in [item.get("output") for item in call.history] and len(agent.calls) == 3
    await call.finish(*wire.said("Done"))
    assert (await (await ada.resume(continued["id"])).final())["status"] == "completed"


async def test_an_input_that_is_refused_starts_nothing(start_limited, agent):
    api = (await start_limited("input")).using("ann")
    reply = await api.request("POST", "/v1/responses", {"input": secrets.token_hex(5 * MB // 2)})
    assert (reply.status, (await reply.json())["error_code"]) == (422, "request_not_stored")
    assert not agent.calls and not (await api.get("/v1/responses"))["data"]
    stream, call = await begun(api, agent)
    await call.finish(*wire.said("Done"))
    assert (await stream.final())["status"] == "completed"


async def assert_ends_once_and_keeps_its_step(api, agent, stream):
    last = (await stream.rest())[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "turn_not_stored")
    stored = await api.turn(stream.id)
    assert stored["error"] == last["response"]["error"] and stored["output"][0]["output"] == "42"
    assert len(agent.calls) == 1
    await api.get("/readyz")


@pytest.mark.parametrize("config", ["postgres"], indirect=True)
async def test_a_turn_ends_even_if_its_whole_output_is_refused(start_limited, agent):
    api = await start_limited("output")
    stream, call = await begun(api, agent)
    await call.finish(*wire.step("c2", "x" * 2 * MB), *wire.said("Done"))
    await assert_ends_once_and_keeps_its_step(api, agent, stream)


@pytest.mark.parametrize("config", ["postgres"], indirect=True)
async def test_a_turn_ends_even_if_its_deltas_fit_and_their_message_does_not(start_limited, agent):
    api = await start_limited("result")
    stream, call = await begun(api, agent)
    pieces = [secrets.token_hex(MB // 8) for _ in range(5)]
    for piece in pieces:
        await call.send(wire.delta(piece))
        await stream.until("response.output_text.delta")
    await call.finish(wire.message("".join(pieces)))
    await assert_ends_once_and_keeps_its_step(api, agent, stream)
