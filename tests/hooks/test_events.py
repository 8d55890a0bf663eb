"""Which hooks a turn causes, and what they say."""

import openai

from tests.support import wire
from tests.support.api import scenario
from tests.support.configured import in_process
from tests.support.receiver import ENVIRON, SECRET


async def test_a_hook_names_the_turn_and_holds_no_prompt_answer_or_token(agent, receiver, start_with):
    api = (await start_with(agent, receiver.table(), name="main")).using("PRIVATE-token")
    conversation = (await api.post("/v1/conversations"))["id"]
    turn_id = await api.start("PRIVATE prompt", conversation=conversation, metadata={"job": "Zoë's 7"})
    await (await agent.next_call()).finish(*wire.said("PRIVATE answer"))
    event, response = await receiver.event(turn_id, "response.completed"), await api.turn(turn_id)
    assert response["status"] == "completed" and event["data"] == {
        "id": turn_id,
        "route": "main",
        "owner": response["longtask"]["owner"],
        "conversation_id": conversation,
        "metadata": {"job": "Zoë's 7"},
        "waiting_for": None,
        "code": None,
    }
    ((headers, body),) = receiver.attempts
    unwrapped = openai.OpenAI(api_key="unused", base_url=api.url).webhooks.unwrap(body, headers, secret=SECRET)
    assert isinstance(unwrapped, openai.types.webhooks.ResponseCompletedWebhookEvent)
    assert (unwrapped.id, unwrapped.object, unwrapped.data.id) == (headers["webhook-id"], "event", turn_id)
    assert "PRIVATE" not in f"{headers}{body}"


async def test_a_turn_that_only_repeats_an_answer_has_its_hook_too(agent, receiver, start_with):
    api = await start_with(agent, receiver.table())
    first = await api.start("Why?")
    await (await agent.next_call()).finish(*wire.step(), *wire.said("Fell."))
    await receiver.event(first, "response.completed")
    echo = await api.start([wire.result(output="Unknown tool")["item"]], previous_response_id=first)
    assert (await receiver.event(echo, "response.completed"))["data"]["code"] is None


async def test_each_kind_of_news_is_one_hook(simulator, receiver, start_with):
    api = await start_with(simulator, receiver.table(), approvals="hold")
    failed, cut_short = await api.start(**scenario("error", "a")), await api.start(**scenario("output_limit", "b"))
    stopped = await api.start(**scenario("approval", "c"))
    assert (await receiver.event(stopped, "longtask.waiting"))["data"]["waiting_for"] == "answers"
    await api.stop(stopped)
    await receiver.event(stopped, "response.cancelled")
    assert (await receiver.event(failed, "response.failed"))["data"]["code"] == "agent_error"
    assert (await receiver.event(cut_short, "response.incomplete"))["data"]["code"] == "agent_output_limit_exceeded"
    assert len(receiver.attempts) == 4


async def test_a_turn_that_stalls_or_waits_twice_says_so_twice(agent, receiver, start_with):
    api = await start_with(agent, receiver.table(), approvals="hold", stall_after=0.2)
    turn_id = await api.start()

    def count(kind):
        return sum(each["type"] == f"longtask.{kind}" for each in receiver.events.values())

    for n in (1, 2):
        call = await agent.next_call()
        # While the approved tool runs, silence is no stall.
        await call.send(*([wire.result("ap1")] if n == 2 else []), *wire.said("Thinking", f"m{n}"))
        await receiver.until(lambda n=n: count("stalled") >= n)
        await call.finish(wire.approval(f"ap{n}"))
        await receiver.until(lambda n=n: count("waiting") == n)
        await api.answer(turn_id, f"ap{n}", approve=True)
    await (await agent.next_call()).finish(*wire.said("Done", "m3"))
    await receiver.event(turn_id, "response.completed")


async def test_a_receiver_gets_only_the_turns_events_and_routes_that_it_names(simulator, receiver, start_with):
    filters = {"plain": {}, "all": {"turns": "all"}, "failed": {"events": ["response.failed"]}, "b": {"routes": ["b"]}}
    tables = [receiver.table(url=receiver.url + name, **keys) for name, keys in filters.items()]
    got = []

    async def note(request):
        got.append((request.path.rpartition("/")[2], (await request.json())["data"]["id"]))

    receiver.misbehave = note
    api = await start_with(simulator, *tables, match="a", routes=[{"name": "b", "upstream": simulator.url}])
    read = (await (await api.stream(model="a", **scenario("short", "1"))).final())["id"]
    failed = await api.start(model="a", **scenario("error", "2"))
    on_b = await api.start(model="b", **scenario("short", "3"))
    wanted = {"plain": [failed, on_b], "all": [read, failed, on_b], "failed": [failed], "b": [on_b]}
    await receiver.until(lambda: len(got) >= 7)
    assert sorted(got) == sorted((name, turn_id) for name, turns in wanted.items() for turn_id in turns)


async def test_metadata_past_the_limit_is_left_out(simulator, receiver, start_with):
    api = await start_with(simulator, receiver.table())
    turn_id = await api.start(metadata={"a": "x" * 70_000}, **scenario("short"))
    assert (await receiver.event(turn_id, "response.completed"))["data"]["metadata"] is None


async def test_a_turn_that_waits_for_a_token_in_vain_says_both(agent, receiver, stack, http, store_settings):
    tables = {"routes": [{"upstream": agent.url, "credential_wait": 0.5}], "webhooks": [receiver.table()]}
    auth = {"identity": "header", "trusted_proxies": ["127.0.0.1"]}
    api = await in_process(stack, http, store_settings, ENVIRON, auth=auth, **tables)
    turn_id = await api.using("old", X_Forwarded_User="ann").start()
    await (await agent.next_call()).finish(*wire.step(), wire.checkpoint())
    (await agent.next_call()).refuse(401)
    waiting = (await receiver.event(turn_id, "longtask.waiting"))["data"]
    assert (waiting["owner"], waiting["waiting_for"]) == ("ann", "credential")
    assert (await receiver.event(turn_id, "response.failed"))["data"]["code"] == "agent_credential_expired"
