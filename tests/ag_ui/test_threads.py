"""What a thread's runs make of the whole history that each brings."""

import asyncio

import pytest

from tests.agents.conftest import durable, kind, only, shared_vendor
from tests.support import wire
from tests.support.ag_ui import Thread, message, new_id, resume

__all__ = ["durable", "kind", "shared_vendor"]


@pytest.fixture
def heard(play):
    """What the agent is sent of the thread's messages, in a run that it answers with a tool and with "A"."""

    async def run(thread, question=None, **fields):
        return wire.texts((await play(thread, question, *wire.step(), *wire.said("A"), **fields)).call.history)

    return run


@pytest.fixture
def quick_sightings(monkeypatch):
    monkeypatch.setattr("proxy.gateway.threads.SIGHTING_LASTS", 0)


async def test_the_agent_gets_its_own_items_once(thread, play):
    first = [*wire.step(), wire.message("A")]
    await play(thread, "Yes", *first)
    run = await play(thread, "Yes", *wire.said("B"))
    assert run.call.history == [wire.user("Yes"), *(each["item"] for each in first), wire.user("Yes")]
    conversation = run.of("CUSTOM")[0]["value"]["conversation_id"]
    items = await thread.api.get(f"/v1/conversations/{conversation}/items?order=asc")
    assert wire.texts(items["data"]) == ["Yes", "A", "Yes", "B"]


async def test_a_client_that_keeps_little_or_nothing(thread, heard):
    await heard(thread, "1")
    thread.messages.clear()
    assert await heard(thread, "2") == ["1", "A", "2"]
    assert await heard(thread, "3") == ["1", "A", "2", "A", "3"]


async def test_a_history_that_the_store_lacks_goes_as_sent(thread, heard, play):
    run = await play(thread, "1", *wire.step(), *wire.said("A"))
    await thread.api.delete(f"/v1/conversations/{run.of('CUSTOM')[0]['value']['conversation_id']}")
    history = (await play(thread, "2", *wire.said("B"))).call.history
    assert wire.kinds(history) == ["user", "function_call", "function_call_output", "assistant", "user"]
    assert await heard(thread, "3") == ["1", "A", "2", "B", "3"]


async def test_edits_and_regenerating(thread, heard):
    for question in "123":
        await heard(thread, question)
    at = [each.get("content") for each in thread.messages].index("2")
    del thread.messages[at + 1 :]
    assert await heard(thread) == ["1", "A", "2"]
    for text in ("two", "2"):
        thread.messages[at:] = [thread.messages[at] | {"content": text}]
        assert await heard(thread) == ["1", "A", text]
    del thread.messages[at:]
    assert await heard(thread, "4") == ["1", "A", "4"]
    (newest, *_) = (await thread.api.get("/v1/responses"))["data"]
    assert newest["longtask"]["history_edits"]["history_cut"]["count"] == 1
    assert await heard(thread, "5") == ["1", "A", "4", "A", "5"]


async def test_the_newest_instructions_replace_the_old(thread, heard):
    def page(name):
        return [{"description": "Page", "value": name}]

    thread.messages.append(message("Be brief", "system"))
    assert await heard(thread, "1", context=page("home")) == ["Be brief", "Page:\nhome", "1"]
    assert await heard(thread, "2", context=page("cart")) == ["Be brief", "Page:\ncart", "1", "A", "2"]
    assert await heard(thread, "3") == ["Be brief", "1", "A", "2", "A", "3"]


async def test_a_run_with_nothing_new_goes_on_after_a_failure(thread, play):
    await play(thread, "Why?", *wire.step(), {"type": "error", "code": "BROKEN", "message": "no"})
    del thread.messages[1:]
    history = (await play(thread, None, *wire.said("So."))).call.history
    assert history[2]["output"] == "42" and history[3]["content"].startswith("Continue the task")


async def test_a_result_for_a_stopped_call_starts_nothing(thread, begin, agent):
    run, call = await begin(thread, "Why?")
    await call.send(wire.call())
    call_id = (await run.until("TOOL_CALL_END"))["toolCallId"]
    await thread.api.stop(run.id)
    thread.messages.append(message("No such tool", "tool", toolCallId=call_id))
    assert await thread.refusal(400) == "invalid_request" and len(agent.calls) == 1


async def test_a_history_whose_ids_are_all_new_is_not_doubled(thread, heard):
    for question in "123":
        thread.messages = [each | {"id": new_id()} for each in thread.messages]
        history = await heard(thread, question)
    assert history == ["1", "A", "2", "A", "3"]


async def test_two_owners_never_meet(thread, heard, play):
    anns = await play(thread, "Secret", wire.approval(), runId="1")
    bobs = Thread(thread.api.using("bob"), thread.id)
    granted = resume(anns.last["outcome"]["interrupts"][0]["id"])
    assert await bobs.refusal(404, resume=granted) == "pending_request_not_found"
    assert await heard(bobs, "Mine", runId="1") == ["Mine"]
    assert await heard(Thread(thread.api), "Other", runId="1") == ["Other"]


async def test_with_no_token_an_id_that_can_be_guessed_is_refused(start_proxy, agent, heard):
    api = await start_proxy(agent)
    assert await Thread(api, "thread-1").refusal(401, "Why?") == "credential_required"
    assert await heard(Thread(api.using("ann"), "thread-1"), "Why?") == ["Why?"]


async def test_twins_start_one_turn(thread, agent):
    body = thread.body("Why?")
    runs = asyncio.gather(*(Thread(thread.api).run(**body) for _ in range(4)))
    await (await agent.next_call()).finish(*wire.said("So."))
    assert [(await run.end())["result"] for run in await runs] == ["So."] * 4 and len(agent.calls) == 1


async def test_a_new_message_ends_the_turn_that_its_client_left(start_proxy, agent, begin, heard, quick_sightings):
    thread = Thread(await start_proxy(agent))
    run, call = await begin(thread, "1")
    await call.send(wire.delta("Half"))
    await run.until("TEXT_MESSAGE_CONTENT")
    assert await Thread(thread.api, thread.id).refusal(409, "From another tab") == "conversation_busy"
    run.leave()
    while run.id in thread.api.proxy.state.instance.presence.followed:
        await asyncio.sleep(0.01)
    assert await heard(thread, "2") == ["1", "Half", "2"]
    await call.closed_by_proxy()
    assert (await thread.api.turn(run.id))["status"] == "cancelled"


async def test_a_background_turn_is_not_ended_so(thread, begin, quick_sightings):
    run, _ = await begin(thread, "1", forwardedProps={"background": True})
    run.leave()
    assert await thread.refusal(409, "2") == "conversation_busy"


@pytest.mark.soak
async def test_a_reader_on_another_instance_counts(start_proxy, agent, postgres_store, begin, heard):
    one, other = [(await start_proxy(agent, store=postgres_store)).using("ann") for _ in range(2)]
    thread = Thread(one)
    run, _ = await begin(thread, "1")
    thread.api = other
    assert await thread.refusal(409, "2") == "conversation_busy"
    run.leave()
    assert await heard(thread) == ["1", "2"]


async def test_a_queue(start_proxy, agent, begin, heard):
    thread = Thread(await start_proxy(agent, when_busy="queue"))
    first, call = await begin(thread, "1")
    runs = [first, await thread.run("2"), await thread.run("3")]
    for run in runs:
        call = call if run is first else await agent.next_call()
        await call.finish(*wire.said("A"))
        assert (await run.end())["result"] == "A"
    assert call.history[-1] == wire.user("3")
    assert await heard(thread, "4") == ["1", "A", "2", "A", "3", "A", "4"]


async def test_each_kind_of_agent(kind):
    thread = Thread(await kind.proxy())
    turns = []
    for question in ("Why?", "And then?", None):
        if question is None:
            del thread.messages[1:]
        run = await thread.run(question, forwardedProps=await kind.playing(task=f"task{len(turns)}"))
        assert (await run.end())["result"] in run.texts[-1] and run.of("TOOL_CALL_RESULT")
        turns.append((await thread.api.proxy.state.instance.store.turns.get(run.id)).turn)
    if kind.name in ("durable", "genie"):
        assert turns[0].agent_session == turns[1].agent_session != turns[2].agent_session


@only("supervisor", "background", "durable")
async def test_an_interrupt_on_each_kind_that_asks(kind):
    thread = Thread((await kind.proxy()).using("ann"))
    props = await kind.playing("approval")
    (interrupt,) = (await (await thread.run("Why?", forwardedProps=props)).end())["outcome"]["interrupts"]
    run = await thread.run(forwardedProps=props, resume=resume(interrupt["id"]))
    assert "All figures are simulated" in (await run.end())["result"]
    assert run.of("TOOL_CALL_RESULT")[0]["toolCallId"] == interrupt["toolCallId"]
