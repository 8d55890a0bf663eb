"""What holds for a turn, whichever protocol its client speaks."""

import asyncio

import pytest

from proxy.fronts import parsing
from tests.fronts.readers import READERS, RefusedError
from tests.support import wire
from tests.support.api import eventually


@pytest.fixture(params=READERS, ids=lambda each: each.__name__)
def front(request):
    return request.param


@pytest.fixture
def ask(front, stack):
    async def asked(api, question="Why?", **body):
        if lacking := set(body).intersection(front.lacks):
            pytest.skip(f"it has no {lacking.pop()}")
        reader = front(stack, api)
        await reader.ask(question, **body)
        return reader

    return asked


@pytest.fixture
def begin(ask, agent):
    """Gives the reader of a new turn, and the agent's call with its headers sent."""

    async def begun(api, **body):
        asking = asyncio.create_task(ask(api, **body))
        call = await agent.next_call()
        await call.send()
        return await asking, call

    return begun


@pytest.fixture
def anns(start_proxy, agent):
    async def started(**settings):
        return (await start_proxy(agent, **settings)).using("ann")

    return started


async def refusal(asking):
    with pytest.raises(RefusedError) as raised:
        await asking
    return raised.value.args


async def test_a_whole_task(ask, start_proxy, simulator):
    api = (await start_proxy(simulator)).using("ann")
    reader = await ask(api, "A long task")
    assert await reader.end() is None
    turn = await api.turn(reader.id)
    assert turn["longtask"]["segments"] == 3 and reader.text.count(wire.texts(turn["output"])[-1][:40]) == 1


async def test_stop(begin, anns, agent):
    reader, call = await begin(await anns())
    await call.send(wire.delta("Half"))
    await reader.until_text("Half" * reader.streams_words)
    await reader.stop()
    await call.closed_by_proxy()
    assert await reader.end() == "cancelled" and "was stopped" in reader.text and len(agent.calls) == 1


async def test_a_failure(begin, anns):
    reader, call = await begin(await anns())
    await call.finish(wire.delta("Half"), {"type": "error", "code": "BROKEN", "message": "no"})
    assert await reader.end() == "agent_error" and "again." in reader.text
    assert reader.text.startswith("Half") == reader.streams_words


async def test_the_agents_refusal_keeps_its_status(ask, anns, agent, front):
    asking = asyncio.create_task(ask(await anns()))
    (await agent.next_call()).refuse(403)
    if front.streams_words:
        assert (await refusal(asking))[0] == 403
    else:
        assert await (reader := await asking).end() and "403" in reader.text


async def test_a_steer(begin, anns, agent):
    reader, call = await begin(await anns())
    await reader.steer("Only Europe")
    await call.finish(*wire.said("One."), wire.checkpoint())
    call = await agent.next_call()
    await call.finish(*wire.said("Two.", "m2"))
    assert await reader.end() is None and call.history[-1] == wire.user("Only Europe")
    assert reader.text.replace("\n", "") == ("One.Two." if reader.streams_words else "Two.")


async def test_an_approval(begin, anns, agent):
    api = await anns(approvals="hold")
    reader, call = await begin(api)
    await call.finish(wire.approval())

    async def pending():
        return (await api.turn(reader.id))["longtask"]["pending"]

    await reader.approve((await eventually(pending))[0]["id"])
    call = await agent.next_call()
    await call.finish(wire.result("ap1"), *wire.said("Sent."))
    await reader.until_text("Sent.")
    assert await reader.end() is None and call.history[-1]["approve"] is True


async def test_a_revised_item(begin, anns):
    reader, call = await begin(await anns())
    await call.finish(wire.created(), *wire.said("It is 41."), wire.completed(wire.message_item("It is 42.")))
    assert await reader.end() is None and reader.text.endswith("It is 42.")


async def test_silence_is_broken(begin, anns):
    reader, _ = await begin(await anns(server={"heartbeat": 0.05}))
    await reader.until(lambda: reader.signs_of_life >= 3)
    assert not reader.text


async def test_a_background_turn_is_named_before_the_agent_answers(ask, anns):
    reader = await asyncio.wait_for(ask(await anns(server={"heartbeat": 600}), background=True), 30)
    assert reader.id.startswith("resp_")


async def test_a_slow_reader_holds_up_nobody_and_misses_nothing(begin, anns):
    api = await anns()
    reader, call = await begin(api)
    words = [str(number) * 100_000 for number in range(10, 40)]
    await call.finish(*(event for number, text in enumerate(words) for event in wire.said(text, f"m{number}")))

    async def is_completed():
        return (await api.get("/v1/responses?summary=true"))["data"][0]["status"] == "completed"

    await eventually(is_completed)
    assert await reader.end() is None
    if reader.streams_words:
        assert reader.text.replace("\n", "") == "".join(words)


async def test_another_owner_cannot_reach_the_turn(begin, ask, anns, front):
    api = await anns()
    reader, call = await begin(api)
    bob = api.using("bob")
    for action in ("cancel", "steer", "answers", "continue"):
        body = {"steer": {"input": "Mine"}, "answers": {"id": "a", "approve": True}}.get(action)
        await bob.post(f"/v1/responses/{reader.id}/{action}", body, 404)
    await call.finish(*wire.said("Secret"))
    assert await reader.end() is None
    if "previous_response_id" not in front.lacks:
        refused = await refusal(ask(bob, previous_response_id=reader.id))
        assert refused == (front.status_of_a_mistake, "previous_response_not_found")


async def test_a_caller_who_may_not_call_starts_nothing(ask, anns, agent):
    auth = {"identity": "keys", "keys": [{"name": "ada", "key_env": "KEY"}], "allow": ["eve"]}
    api = await anns(auth=auth, environ={"KEY": "a-long-enough-key-for-ada"})
    assert (await refusal(ask(api)))[0] == 401
    assert (await refusal(ask(api.using("a-long-enough-key-for-ada"))))[0] == 403 and not agent.calls


@pytest.mark.parametrize("limit", ["turns_per_owner", "starts_per_minute", "readers_per_owner"])
async def test_an_owners_limit_holds_for_that_owner_alone(begin, ask, anns, agent, limit):
    api = await anns(limits={limit: 1})
    reader, _ = await begin(api)
    assert (await refusal(ask(api)))[0] == 429 and len(agent.calls) == 1
    await begin(api.using("bob"))
    await reader.stop()
    assert await reader.end() == "cancelled"


async def test_the_instances_limit(ask, anns):
    api = await anns(server={"max_turns": 1})
    await api.start()
    assert await refusal(ask(api.using("bob"))) == (503, "too_many_turns")


async def test_a_turns_limit(begin, anns):
    reader, call = await begin(await anns(max_segments=1))
    await call.finish(*wire.step(), wire.checkpoint())
    assert await reader.end() == "turn_limit_reached"


async def test_a_requests_limit(ask, anns, agent):
    too_many = {"metadata": [[]] * parsing.MAX_CONTAINERS}
    assert await refusal(ask(await anns(), **too_many)) == (413, "request_too_large") and not agent.calls
