import asyncio
import sys

import pytest

from tests.support import wire
from tests.support.api import eventually
from tests.support.wire import said, user


@pytest.fixture
def ask(agent):
    async def one_turn(api, question, *events, **body):
        turn_id = await api.start(question, **body)
        call = await agent.next_call()
        await call.finish(*events)
        await (await api.resume(turn_id)).final()
        return turn_id, call.history

    return one_turn


async def new_conversation(api, **body):
    return (await api.post("/v1/conversations", body))["id"]


async def transcript(api, conversation):
    return (await api.get(f"/v1/conversations/{conversation}/items?order=asc&limit=100"))["data"]


async def test_a_conversation_supplies_its_history_and_keeps_its_ids_unique(agent, start_proxy, ask):
    api = await start_proxy(agent)
    conversation = await new_conversation(api, items=[{"role": "system", "content": "Be brief", "id": "m1"}])
    await ask(api, "One?", *wire.step(), *said("1"), conversation=conversation)
    await api.post(f"/v1/conversations/{conversation}/items", {"items": [user("Note")]})
    failed, history = await ask(
        api, "Two?", *wire.step(), *said("2"), {"error": "boom"}, conversation={"id": conversation}
    )
    assert wire.texts(history) == ["Be brief", "One?", "1", "Note", "Two?"] and history[4] == wire.message_item("1")

    items = await transcript(api, conversation)
    assert len({item["id"] for item in items}) == len(items) == 11
    assert (items[-1]["failure"]["code"], items[-1]["longtask"]["response_id"]) == ("agent_error", failed)
    continued = await api.post(f"/v1/responses/{failed}/continue", {"background": True})
    assert continued["conversation"] == {"id": conversation}


async def test_previous_response_id_follows_its_own_branch(agent, start_proxy, ask):
    api = await start_proxy(agent)
    conversation = await new_conversation(api)
    await ask(api, "A?", *said("a"), conversation=conversation)
    root, _ = await ask(api, "B?", *said("b"), conversation=conversation)
    await ask(api, "Later?", *said("later"), conversation=conversation)
    branch, _ = await ask(api, "C?", *said("c"), previous_response_id=root)
    await ask(api, "Sibling?", *said("sibling"), previous_response_id=root)
    leaf, history = await ask(api, "D?", *said("d"), previous_response_id=branch)
    assert wire.texts(history) == ["A?", "a", "B?", "b", "C?", "c", "D?"]

    await api.delete(f"/v1/responses/{branch}")
    for missing in (branch, leaf):
        error = await api.post("/v1/responses", {"input": "E?", "previous_response_id": missing}, 400)
        assert error["error_code"] == "previous_response_not_found" and branch in error["message"]


async def test_one_turn_runs_at_a_time(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = await new_conversation(api)
    body = {"input": "Why?", "background": True, "conversation": conversation}
    replies = await asyncio.gather(*(api.request("POST", "/v1/responses", body) for _ in range(5)))
    assert sorted(reply.status for reply in replies) == [200, 409, 409, 409, 409]
    await api.post(f"/v1/conversations/{conversation}/items", {"items": [user("Note")]}, 409)
    assert (await api.delete(f"/v1/conversations/{conversation}", 409))["error_code"] == "conversation_busy"


async def test_the_list_shows_working_stalled_and_waiting(agent, start_proxy):
    api = (await start_proxy(agent, stall_after=1, approvals="hold")).using("ann")
    turn_id = await api.start(conversation=await new_conversation(api))

    async def shows(state):
        async def probe():
            listed = (await api.get("/v1/conversations"))["data"][0]["longtask"]
            return (listed["state"], listed["last_response_id"]) == (state, turn_id)

        assert await eventually(probe)

    call = await agent.next_call()
    await shows("stalled")
    await call.send(wire.call())
    await shows("working")
    await call.finish(wire.result(), wire.approval())
    await shows("waiting")
    await api.stop(turn_id)
    await shows("idle")


async def test_a_deleted_item_leaves_the_history_and_a_call_takes_its_result_along(agent, start_proxy, ask):
    api = await start_proxy(agent)
    conversation = await new_conversation(api)
    turn_id, _ = await ask(api, "One?", *wire.step(), *said("1"), conversation=conversation)
    await api.delete(f"/v1/conversations/{conversation}/items/c1")
    await api.get(f"/v1/conversations/{conversation}/items/c1", 404)
    assert wire.kinds((await ask(api, "Two?", *said("2"), conversation=conversation))[1]) == [
        "user",
        "assistant",
        "user",
    ]
    await api.delete(f"/v1/conversations/{conversation}")
    await api.get(f"/v1/responses/{turn_id}", 404)


async def test_a_turn_with_store_false_reads_its_conversation_and_adds_nothing(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = await new_conversation(api, items=[user("Note")])
    asking = asyncio.create_task(
        api.post("/v1/responses", {"input": "Secret?", "store": False, "conversation": conversation})
    )
    call = await agent.next_call()
    await call.finish(*said("Secret"))
    await asking
    assert wire.texts(call.history) == ["Note", "Secret?"] and wire.texts(await transcript(api, conversation)) == [
        "Note"
    ]


@pytest.mark.soak
async def test_storage_for_200_turns_grows_in_proportion_to_their_text(agent, start_proxy, ask, tmp_path):
    sizes, conversation = [], None
    for _ in range(2):
        api = await start_proxy(agent, store={"url": f"sqlite:///{tmp_path}/growth.db"})
        conversation = conversation or await new_conversation(api)
        for _ in range(100):
            _, history = await ask(api, "q" * 1000, wire.message("a" * 1000), conversation=conversation)
        await api.shut_down()
        sizes.append((tmp_path / "growth.db").stat().st_size)
    assert len(history) == 399 and sizes[1] < 2.1 * sizes[0]


async def test_an_approval_can_be_granted_by_adding_an_item(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = (await api.post("/v1/conversations"))["id"]
    asked = await api.stream(conversation=conversation, background=True)
    await (await agent.next_call()).finish(wire.approval())
    await asked.rest()
    grant = {"type": "mcp_approval_response", "id": "ap1", "approval_request_id": "ap1", "approve": True}
    await api.post(f"/v1/conversations/{conversation}/items", {"items": [grant]})
    await api.start([], conversation=conversation)
    assert (await agent.next_call()).history[-1] == grant


async def test_deleting_a_call_spares_a_later_one_with_the_same_call_id(agent, start_proxy):
    api = await start_proxy(agent)
    items = [event["item"] for event in (*wire.step("c1", "first"), *wire.step("c1", "second"))]
    path = f"/v1/conversations/{(await api.post('/v1/conversations', {'items': items}))['id']}/items"
    await api.delete(f"{path}/c1")
    assert [item.get("output") for item in (await api.get(f"{path}?order=asc"))["data"]] == [None, "second"]


async def test_items_are_added_and_deleted_without_reading_the_others(agent, start_proxy, ask, monkeypatch):
    api = await start_proxy(agent)
    conversation = await new_conversation(api, items=[user("Note")] * 4)
    items = f"/v1/conversations/{conversation}/items"
    await ask(api, "One?", *wire.step(), *said("1"), conversation=conversation)
    await ask(api, "Two?", wire.call(), conversation=conversation, tools=[{"type": "function", "name": "run_sql"}])
    call = (await transcript(api, conversation))[-1]
    assert call["call_id"] != "c1"
    with monkeypatch.context() as patch:
        patch.setattr("proxy.store.entries.MAX_HISTORY_ITEMS", 3)
        added = [wire.result(call["call_id"], "43")["item"], wire.message_item("Another", "m1"), user("Note")]
        await api.post(items, {"items": added})
        await api.delete(f"{items}/c1")
    ids = [item["id"] for item in await transcript(api, conversation)]
    assert len(set(ids)) == len(ids) == 11
    _, history = await ask(api, "Three?", *said("3"), conversation=conversation)
    assert [(item["call_id"], item.get("output")) for item in history if "call_id" in item] == [
        ("c1", None),
        ("c1", "43"),
    ]


@pytest.mark.parametrize("proof", [[wire.message_item("Yes", "m2")], [event["item"] for event in wire.step()]])
async def test_items_that_are_added_again_are_kept_once(agent, start_proxy, proof):
    api = await start_proxy(agent)
    old = [user("One?"), {"role": "assistant", "content": "Yes"}, user("Two?"), *proof]
    conversation = await new_conversation(api, items=old)
    added = await api.post(f"/v1/conversations/{conversation}/items", {"items": [*old, user("Three?")]})
    assert wire.texts(added["data"]) == ["Three?"]


async def test_a_turn_is_sent_the_item_that_took_the_place_of_a_deleted_one(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = await new_conversation(api)
    items = f"/v1/conversations/{conversation}/items"
    for text in ("Old", "New"):
        await api.post(items, {"items": [user(text) | {"id": "note"}]})
        opening = asyncio.create_task(api.stream("And?", conversation=conversation, store=False))
        call = await agent.next_call()
        assert wire.texts(call.history) == [text, "And?"]
        await call.finish(*said("Done"))
        await (await opening).final()
        await api.delete(f"{items}/note")


async def test_an_idle_instance_lets_go_of_a_decoded_history(agent, start_proxy, monkeypatch):
    monkeypatch.setattr("proxy.store.entries._RECENT_FOR", 0)
    api = await start_proxy(agent, store={"keep_events": 0.05})
    conversation = await new_conversation(api, items=[user("Note")])
    [note] = await api.proxy.state.instance.store.entries.of_conversation(conversation)
    while_kept = sys.getrefcount(note)

    async def is_let_go():
        return sys.getrefcount(note) < while_kept

    await eventually(is_let_go)


async def test_a_history_is_decoded_once(agent, start_proxy, ask):
    api = await start_proxy(agent)
    conversation = await new_conversation(api, items=[user("Note")])
    entries = api.proxy.state.instance.store.entries
    [note] = await entries.of_conversation(conversation)
    turn_id, _ = await ask(api, "One?", *said("1"), conversation=conversation)
    assert (await entries.of_conversation(conversation))[0] is note is (await entries.up_to(turn_id))[0]
