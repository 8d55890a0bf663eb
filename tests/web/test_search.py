"""Finding a turn by what its app knows of it, and a conversation by its title or its state."""

import asyncio

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.api import eventually


async def ids(api, path):
    return [each["id"] for each in (await api.get(f"/v1/{path}"))["data"]]


@pytest.mark.parametrize("few", [200, 0], ids=["by its label", "by its other filters"])
async def test_a_turn_is_found_by_its_metadata_user_conversation_and_request_id(start_proxy, agent, monkeypatch, few):
    monkeypatch.setattr("proxy.store.listings._FEW", few)
    api = await start_proxy(agent)
    ann, bob = api.using("ann"), api.using("bob")
    conversation = (await ann.post("/v1/conversations", {}))["id"]
    one = await ann.start(metadata={"ticket": "4711", "team": "a&b é"}, user="u1", conversation=conversation)
    two = await ann.using(X_Request_Id="app-2").start(
        metadata={"ticket": 4712, "team": "a&b é"}, safety_identifier="u1"
    )
    await bob.start(metadata={"ticket": "4711"}, user="u1")
    await ann.stop(one)
    team = "metadata[team]=a%26b%20%C3%A9"
    for query, found in [
        ("metadata[ticket]=4711", [one]),
        ("metadata%5Bticket%5D=4712", [two]),
        ("metadata[ticket]=471", []),
        ("metadata[team]=4711", []),
        (team, [two, one]),
        (f"{team}&order=asc&limit=1&after={one}", [two]),
        (f"{team}&metadata[ticket]=4711&user=u1", [one]),
        (f"{team}&state=cancelled", [one]),
        ("user=u1", [two, one]),
        ("request_id=app-2", [two]),
        (f"conversation={conversation}", [one]),
    ]:
        assert await ids(ann, f"responses?{query}") == found, query
    for wrong in ("metadata=4711", "metadata[a]=1&metadata[a]=2", "user[a]=1", "user="):
        await ann.get(f"/v1/responses?{wrong}", 400)
    await ann.delete(f"/v1/responses/{one}")
    assert await ids(ann, "responses?user=u1") == [two]


async def test_a_running_and_then_failed_segment_is_found_by_the_agents_request_id(start_proxy, agent):
    api = (await start_proxy(agent)).using("ann")
    turn_id = await api.start()
    call = await agent.next_call()
    call._stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Request-Id": "agent-1"})
    await call._stream.prepare(call.request)
    await call.send(wire.delta("Half"))
    assert await eventually(lambda: ids(api, "responses?request_id=agent-1")) == [turn_id]
    assert (await api.get(f"/v1/responses/{turn_id}/segments"))["data"][0]["request_id"] == "agent-1"
    call.cut()
    await (await api.resume(turn_id)).rest()
    assert await ids(api, "responses?request_id=agent-1&state=failed") == [turn_id]


async def test_conversations_are_found_by_title_and_state_and_ordered_by_activity(start_proxy, agent, monkeypatch):
    monkeypatch.setattr("proxy.store.conversations._TITLES_A_SLICE", 1)
    api = (await start_proxy(agent, approvals="hold", stall_after=0.05)).using("ann")
    titles = ["Straße in Europe", '100% of "Asia"', "Sales in EUROPE", "Idle"]
    a, b, c, d = [(await api.post("/v1/conversations", {"metadata": {"title": each}}))["id"] for each in titles]
    await api.using("bob").post("/v1/conversations", {"metadata": {"title": "Europe"}})
    calls = {}
    for each in (a, c, b):
        stream = await api.resume(await api.start(conversation=each))
        calls[each] = stream, await agent.next_call()
        await calls[each][1].send(*[wire.call()] * (each != c))
    await calls[c][0].until("stalled")
    await asyncio.gather(calls[a][1].finish(wire.result(), wire.approval()), calls[a][0].until("waiting"))
    assert await eventually(lambda: ids(api, "conversations?state=stalled")) == [c]
    for query, found in [
        ("q=europe", [c, a]),
        ("q=europe%20STRASSE", [a]),
        ("q=%25", [b]),
        ("q=%22asia%22", [b]),
        ("q=title", []),
        (f"q=europe&limit=1&after={c}", [a]),
        ("q=europe&state=waiting", [a]),
        ("state=working", [b]),
        ("state=idle", [d]),
        ("order_by=updated_at", [a, b, c, d]),
        (f"order_by=updated_at&after={b}", [c, d]),
    ]:
        assert await ids(api, f"conversations?{query}") == found, query
    await api.delete(f"/v1/conversations/{d}")
    assert await ids(api, f"conversations?order_by=updated_at&order=asc&after={d}") == [c, b, a]
