"""With `when_busy = "queue"`, a start on a busy conversation waits for its turn."""

import asyncio
import time

import openai
import pytest

from tests.runtime.talk import new_conversation
from tests.support import wire
from tests.support.api import eventually
from tests.support.fleet import Fleet
from tests.support.wire import said, texts, user

QUEUE = {"longtask": {"when_busy": "queue"}}
BY_HEADER = {"identity": "header", "header": "X-Who", "trusted_proxies": ["127.0.0.1"]}


class Line:
    """A conversation whose first turn the agent is working on."""

    async def open(self, api, agent, **body):
        self.api = api
        self.id = await new_conversation(api)
        self.first = await self.add("First", **body)
        self.call = await agent.next_call()
        return self

    async def add(self, text, api=None, **body):
        return await (api or self.api).start(text, conversation=self.id, **QUEUE | body)

    async def end_of(self, turn_id):
        return await (await self.api.resume(turn_id)).final(gaps=True)

    async def status(self):
        return (await self.api.get(f"/v1/conversations/{self.id}"))["longtask"]

    async def said(self):
        items = (await self.api.get(f"/v1/conversations/{self.id}/items?order=asc&limit=100"))["data"]
        return texts(items)

    async def input_of(self, turn_id):
        return texts((await self.api.get(f"/v1/responses/{turn_id}/input_items?order=asc"))["data"])


@pytest.fixture
async def line(agent, start_proxy):
    return await Line().open((await start_proxy(agent)).using("ann"), agent)


async def test_queued_turns_run_in_order_on_the_history_as_it_then_is(line, agent):
    second, third = await line.add("Second"), await line.add("Third")
    waiting, status = await line.api.turn(second), await line.status()
    assert waiting["status"] == waiting["longtask"]["state"] == "queued" and await line.input_of(second) == ["Second"]
    assert (status["queued"], status["last_response_id"]) == ([second, third], line.first)
    assert [each["id"] for each in (await line.api.get("/v1/responses?status=queued"))["data"]] == [third, second]
    assert await line.said() == ["First"]
    await line.api.steer(second, "Hurry", 409)
    await line.api.post("/v1/responses", {"input": "Me first", "conversation": line.id}, 409)

    stream = await line.api.resume(second)
    await line.call.finish(*wire.step(), *said("1"))
    call = await agent.next_call()
    assert texts(call.history) == ["First", "1", "Second"] and call.headers["Authorization"] == "Bearer ann"
    await call.finish(*said("2"))
    assert (await stream.final())["status"] == "completed"
    assert [each["type"] for each in stream.events[1:3]] == ["response.queued", "response.in_progress"]
    await (await agent.next_call()).finish(*said("3"))
    await line.end_of(third)
    assert await line.said() == ["First", "1", "Second", "2", "Third", "3"] and await line.input_of(third) == ["Third"]
    assert (await line.status())["state"] == "idle"


@pytest.mark.parametrize("streams", [True, False])
async def test_an_sdk_waits_for_its_queued_turn(line, agent, stack, streams):
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{line.api.url}/v1", api_key="ann"))
    body = {"model": "m", "input": "Second", "conversation": line.id, "extra_body": QUEUE}

    async def ask():
        if not streams:
            return await client.responses.create(**body)
        async with client.responses.stream(**body) as stream:
            return await stream.get_final_response()

    async def is_queued():
        return (await line.status())["queued"]

    asking = asyncio.create_task(ask())
    await eventually(is_queued)
    await line.call.finish(*said("1"))
    await (await agent.next_call()).finish(*said("2"))
    assert (await asking).output_text == "2"


async def test_queued_results_for_the_agents_own_calls_get_its_answer_and_the_rest_go_on(line, agent):
    echo = await line.add([wire.result(output="Unknown tool")["item"]])
    await line.add("Third")
    stream = await line.api.resume(echo)
    await line.call.finish(*wire.step(), *said("Fell."))
    response = await stream.final()
    assert (response["longtask"]["answer"], await line.api.turn(echo)) == ("Fell.", response)
    history = (await agent.next_call()).history
    assert (texts(history), len(history)) == (["First", "Fell.", "Third"], 5)


async def test_stop_withdraws_one_turn_and_the_rest_go_on(line, agent):
    second, _ = await line.add("Second"), await line.add("Third")
    assert (await line.api.stop(second))["status"] == "cancelled"
    await line.call.finish(*said("1"))
    assert texts((await agent.next_call()).history) == ["First", "1", "Third"]
    assert await line.input_of(second) == ["Second"] and (await line.end_of(second))["status"] == "cancelled"
    # Its input lies before the answer that it was to follow.
    await line.api.post("/v1/responses", {"input": "And?", "previous_response_id": second}, 400)


@pytest.mark.parametrize(
    "events",
    [None, [{"error": "boom"}], [wire.approval()], [wire.call("c1", "mine")]],
    ids=["Stop", "a failure", "a request for approval", "a call of the client's tool"],
)
async def test_nothing_queued_runs_after_a_turn_with_no_answer_and_resend_sends_it(agent, start_proxy, events):
    api = await start_proxy(agent, approvals="text")
    line = await Line().open(api, agent, tools=[{"type": "function", "name": "mine"}])
    queued = [await line.add("approve"), await line.add([user("Third"), user("and more")])]
    await (line.call.finish(*events) if events else api.stop(line.first))
    for turn_id in queued:
        ended = await line.end_of(turn_id)
        assert (ended["status"], ended["longtask"]["failure"]["code"]) == ("cancelled", "turn_not_run")
    assert len(agent.calls) == 1 and (await line.status())["last_response_id"] == line.first

    await api.post(f"/v1/responses/{queued[1]}/resend", {"background": True})
    history = (await agent.next_call()).history
    assert texts(history) == ["First", "Third", "and more"] and not any(item.get("approve") for item in history)


async def test_a_stopped_turn_that_is_deleted_at_once_still_holds_its_queue_back(line, agent):
    second = await line.add("Second")
    await line.api.stop(line.first)
    await line.api.delete(f"/v1/responses/{line.first}")
    assert (await line.end_of(second))["longtask"]["failure"]["code"] == "turn_not_run" and len(agent.calls) == 1


async def test_so_does_an_unstored_one_whose_queue_moves_only_after_a_restart(agent, start_proxy):
    old = await start_proxy(agent)
    instance = old.proxy.state.instance
    line = Line()
    line.api, line.id = old, await new_conversation(old)
    first = await old.stream("First", conversation=line.id, background=True, store=False)
    await agent.next_call()
    second = await line.add("Second")
    instance.begin_leaving()
    await old.stop(first.id)
    await first.rest()
    await instance.store.retention.drop_unstored(time.time() + 1, -1)
    await old.shut_down()
    line.api = await start_proxy(agent)
    assert (await line.api.turn(second))["status"] in ("queued", "cancelled")
    assert (await line.end_of(second))["longtask"]["failure"]["code"] == "turn_not_run" and len(agent.calls) == 1


async def test_an_unstored_turn_runs_in_its_place_and_adds_nothing_to_the_conversation(line, agent):
    await line.api.stream("Aside", conversation=line.id, store=False, **QUEUE)
    await line.add("Third")
    await line.call.finish(*said("1"))
    for question in ("Aside", "Third"):
        call = await agent.next_call()
        assert texts(call.history) == ["First", "1", question]
        await call.finish(*said("So."))


async def test_a_message_sent_after_a_stop_runs_though_the_queue_is_still_emptying(line, agent):
    for number in range(5):
        await line.add(str(number))
    await line.api.stop(line.first)
    await line.add("Instead")
    assert texts((await agent.next_call()).history) == ["First", "Instead"]


async def test_a_queue_has_a_bound_counts_toward_its_owners_limit_and_takes_a_key_once(agent, start_proxy):
    api = (await start_proxy(agent, when_busy="queue", limits={"turns_per_owner": 34})).using("ann")
    line = await Line().open(api, agent)
    assert len({await line.add("Once", api.using(Idempotency_Key="k")) for _ in range(2)}) == 1
    body = {"input": "More", "conversation": line.id, "background": True}
    for _ in range(31):
        await api.post("/v1/responses", body)
    assert (await api.post("/v1/responses", body, 429))["error"]["code"] == "too_many_requests_queued"
    await api.start()
    assert (await api.post("/v1/responses", {"input": "Why?"}, 429))["error"]["code"] == "owner_limit_reached"


async def test_a_conversation_is_deleted_only_once_its_queue_is_empty_and_takes_the_text_with_it(line, agent):
    second = await line.add("Second")
    await line.api.delete(f"/v1/conversations/{line.id}", 409)
    await line.api.delete(f"/v1/responses/{second}", 409)
    await line.api.stop(line.first)
    await line.end_of(second)
    await line.api.delete(f"/v1/conversations/{line.id}")
    await line.api.get(f"/v1/responses/{second}/input_items", 404)
    await line.api.post("/v1/responses", {"input": "Late", "conversation": line.id, **QUEUE}, 404)
    assert len(agent.calls) == 1


async def test_a_token_that_expires_in_the_queue_is_renewed_or_waited_for(agent, start_proxy):
    api = (await start_proxy(f"{agent.url}/invocations", auth=BY_HEADER)).using("old", X_Who="ann")
    line = await Line().open(api, agent)
    second, third = await line.add("Second"), await line.add("Third")
    await api.using("newer").turn(third)
    await line.call.finish(*said("1"))
    (await agent.next_call()).refuse(401)

    async def waits():
        return (await api.turn(second))["longtask"]["waiting_for"] == "credential"

    await eventually(waits)
    await api.using("new").turn(second)
    for token, question in (("new", "Second"), ("newer", "Third")):
        call = await agent.next_call()
        assert (call.headers["Authorization"], texts(call.history)[-1]) == (f"Bearer {token}", question)
        await call.finish(*said("So."))


async def test_racing_starts_on_two_instances_each_run_once_in_the_order_of_the_queue(
    agent, start_proxy, postgres_store
):
    apis = [(await start_proxy(agent, store=postgres_store)).using("ann") for _ in range(2)]
    line = Line()
    line.api, line.id = apis[0], await new_conversation(apis[0])
    ids = await asyncio.gather(*(line.add(f"Q{number}", apis[number % 2]) for number in range(6)))
    status = await line.status()
    order = [f"Q{ids.index(each)}" for each in (status["last_response_id"], *status["queued"])]
    for count in range(1, 7):
        call = await agent.next_call()
        assert texts(call.history)[::2] == order[:count]
        await call.finish(*said("So."))
    assert {(await line.end_of(each))["status"] for each in ids} == {"completed"} and len(agent.calls) == 6


async def test_stop_racing_the_start_of_a_queued_turn_is_never_followed_by_a_second_call(
    agent, start_proxy, postgres_store
):
    apis = [(await start_proxy(agent, store=postgres_store)).using("ann") for _ in range(2)]
    line = await Line().open(apis[0], agent)
    second = await line.add("Second")
    _, stopped = await asyncio.gather(line.call.finish(*said("1")), apis[1].stop(second))
    assert stopped["status"] == (await line.end_of(second))["status"] == "cancelled"
    assert len(agent.calls) <= 1 + stopped["longtask"]["segments"] and await line.input_of(second) == ["Second"]


async def test_a_queue_survives_a_crash(agent, servers, http):
    fleet = Fleet(servers, http, agent.url, approvals="hold")
    await fleet.grow(1)
    held, broken = [await Line().open(fleet.serving[0].using("ann"), agent) for _ in range(2)]
    goes_on, dropped = await held.add("Second"), await broken.add("Lost?")
    await held.call.finish(wire.approval())
    await (await held.api.resume(held.first)).until("waiting")
    held.api = broken.api = (await fleet.crash(fleet.serving[0])).using("ann")

    assert (await broken.end_of(dropped))["status"] == "cancelled" and await broken.input_of(dropped) == ["Lost?"]
    ending = asyncio.create_task(held.end_of(goes_on))
    await held.api.answer(held.first, "ap1", approve=True)
    await (await agent.next_call()).finish(wire.result("ap1"), *said("1"))
    call = await agent.next_call()
    assert texts(call.history) == ["First", "1", "Second"]
    await call.finish(*said("2"))
    assert (await ending)["status"] == "completed" and len(agent.calls) == 4 and not fleet.crashes


async def test_a_drain_does_not_wait_for_the_reader_of_a_queued_turn(agent, start_proxy, monkeypatch):
    monkeypatch.setattr("proxy.runtime.instance._TAKEN_WITHIN", 0.2)
    api = await start_proxy(agent, approvals="hold")
    line = await Line().open(api, agent)
    stream = await api.resume(await line.add("Second"))
    await stream.until("response.queued")
    await line.call.finish(wire.approval())
    await asyncio.wait_for(api.proxy.state.instance.drain(lambda: 0), 20)
    assert (await line.status())["queued"] == [stream.id] and len(agent.calls) == 1


async def test_a_drain_runs_the_queue_whose_token_it_has_to_its_end(agent, start_proxy):
    api = await start_proxy(agent)
    line = await Line().open(api.using("ann"), agent)
    stream = await line.api.stream("Second", conversation=line.id, **QUEUE)
    await line.add("Third")
    draining = asyncio.create_task(api.proxy.state.instance.drain(lambda: 0))
    await eventually(lambda: asyncio.sleep(0, api.proxy.state.instance.leaving))
    await line.call.finish(*said("1"))
    for answer in ("2", "3"):
        call = await agent.next_call()
        assert call.headers["Authorization"] == "Bearer ann" and not draining.done()
        await call.finish(*said(answer))
    await draining
    assert (await stream.final())["status"] == "completed"
    assert await line.said() == ["First", "1", "Second", "2", "Third", "3"]
