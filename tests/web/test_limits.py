"""What one owner may start, and the limits that a request lowers for itself."""

import asyncio

import pytest

from tests.support import wire
from tests.support.api import scenario

START = {"input": "Why?", "background": True}


async def refused(api, path="/v1/responses", body=START):
    """Gives the seconds to wait."""
    reply = await api.request("POST", path, body)
    assert (reply.status, (await reply.json())["error"]["code"]) == (429, "owner_limit_reached")
    return int(reply.headers["Retry-After"])


async def assert_two_of_six_start(instances, agent):
    replies = await asyncio.gather(
        *(instances[n % len(instances)].using("ann").request("POST", "/v1/responses", START) for n in range(6))
    )
    assert sorted(each.status for each in replies) == [200, 200, 429, 429, 429, 429]
    assert len((await instances[0].using("ann").get("/v1/responses"))["data"]) == 2
    await instances[0].using("bob").start("Bob's")
    questions = [wire.texts((await agent.next_call()).history) for _ in range(3)]
    assert sorted(questions) == [["Bob's"], ["Why?"], ["Why?"]] and len(agent.calls) == 3


@pytest.mark.parametrize("limit", ["turns_per_owner", "starts_per_minute"])
async def test_of_six_starts_at_once_two_are_accepted(agent, start_proxy, limit):
    await assert_two_of_six_start([await start_proxy(agent, limits={limit: 2})], agent)


@pytest.mark.parametrize("limit", ["turns_per_owner", "starts_per_minute"])
async def test_the_limit_holds_across_instances(agent, start_proxy, postgres_store, limit):
    instances = [await start_proxy(agent, store=postgres_store, limits={limit: 2}) for _ in range(2)]
    await assert_two_of_six_start(instances, agent)


async def test_continue_and_resend_count_and_an_end_frees_the_place(agent, start_proxy):
    api = await start_proxy(agent, limits={"turns_per_owner": 1})
    stopped = await api.start()
    await api.stop(stopped)
    for action in ("continue", "resend"):
        path = f"/v1/responses/{stopped}/{action}"
        running = (await api.post(path, {"background": True}))["id"]
        assert await refused(api) == await refused(api, path, {"background": True}) == 5
        await api.stop(running)


async def test_a_repeat_that_joins_its_turn_is_not_a_start(agent, start_proxy):
    api = await start_proxy(agent, limits={"turns_per_owner": 1, "starts_per_minute": 2})
    repeating = api.using(Idempotency_Key="once")
    (first,) = set(await asyncio.gather(*(repeating.start() for _ in range(4))))
    await refused(api)
    await api.stop(first)
    await api.stop(second := await api.start())
    await api.delete(f"/v1/responses/{second}")
    assert 5 < await refused(api) <= 60
    assert await repeating.start() == first


async def test_stop_steers_and_answers_are_never_limited(agent, start_proxy):
    api = await start_proxy(agent, limits={"turns_per_owner": 1, "starts_per_minute": 1}, approvals="hold")
    stream = await api.stream(background=True)
    await (await agent.next_call()).finish(wire.approval())
    await stream.until("waiting")
    await refused(api)
    await api.answer(stream.id, "ap1", approve=True)
    call = await agent.next_call()
    await call.send(wire.result("ap1"))
    await api.steer(stream.id, "Be brief")
    await call.finish(wire.checkpoint())
    assert wire.texts((await agent.next_call()).history)[-1] == "Be brief"
    assert (await api.stop(stream.id))["status"] == "cancelled"


@pytest.mark.parametrize("lowered", [{"max_segments": 2}, {"max_duration": 0.2}])
async def test_a_request_lowers_a_limit_for_its_own_turn(simulator, start_proxy, lowered):
    api = await start_proxy(simulator)
    turn_id = await api.start(
        longtask=lowered, **scenario(task="low", hold="tool" if "max_duration" in lowered else [])
    )
    status = (await (await api.resume(turn_id)).final())["longtask"]
    ((name, value),) = lowered.items()
    assert status["failure"]["code"] == "turn_limit_reached" and f"{name} is {value}" in status["failure"]["detail"]
    assert status["segments"] == lowered.get("max_segments", 1)
    assert (await (await api.stream(**scenario())).final())["longtask"]["segments"] == 3


async def test_a_request_cannot_raise_a_limit(agent, start_proxy):
    api = await start_proxy(agent, max_segments=5, max_duration=60)
    for name, values in {"max_segments": (6, 0, 1.5, "2", True), "max_duration": (61, 0, -1, "9", True)}.items():
        for value in values:
            error = (await api.post("/v1/responses", START | {"longtask": {name: value}}, expect=400))["error"]
            assert error["param"] == f"longtask.{name}", (name, value)
    assert not agent.calls
    await api.start(longtask={"max_segments": 5, "max_duration": 60})
