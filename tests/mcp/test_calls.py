"""What the official clients cannot be made to do, on the wire."""

import asyncio

import pytest

from proxy.fronts.mcp.results import LONGEST_ANSWER
from proxy.gateway import access
from tests.agents.conftest import durable, kind, shared_vendor
from tests.support import mcp, wire
from tests.support.api import Stream, eventually
from tests.support.mcp import APPROVED, FORMS, TASKS

__all__ = ["durable", "kind", "shared_vendor"]

WHY = {"name": "supervisor", "arguments": {"input": "Why?"}}


async def begin(api, agent, capabilities=None, **how):
    return Stream(await mcp.post(api, "tools/call", WHY, capabilities, **how)), await agent.next_call()


async def result_in(stream):
    return (await mcp.reply_on(stream))["result"]


async def task_when(api, task, status, capabilities=TASKS):
    async def reached():
        now = (await mcp.request(api, "tasks/get", task, capabilities))["result"]
        return now["status"] == status and now

    return await eventually(reached)


async def test_every_kind_of_agent_is_a_tool(kind):
    api = (await kind.proxy()).using("ann")
    (model,) = (await api.get("/v1/models"))["data"]
    turn = (await mcp.call(api, model["id"], input="Why?"))["structuredContent"]
    assert turn["state"] == "completed"
    assert turn["answer"].endswith(wire.texts((await api.turn(turn["id"]))["output"])[-1].strip())


async def test_a_task_is_asked_about_answered_and_finished(anns, agent):
    api = await anns()
    created = await mcp.call(api, "supervisor", TASKS | FORMS, input="Why?")
    task = {"taskId": created["taskId"]}
    assert (created["resultType"], created["status"]) == ("task", "working")
    await (await agent.next_call()).finish(wire.approval("ap1"), wire.approval("ap2"))
    first, second = (await task_when(api, task, "input_required", TASKS | FORMS))["inputRequests"]
    assert f"/playground/#{task['taskId']}" in (await task_when(api, task, "working"))["statusMessage"]

    async def update(responses):
        assert "result" in await mcp.request(api, "tasks/update", task | {"inputResponses": responses}, TASKS)

    await update({first: APPROVED, second: {"action": "cancel"}, "approval unknown": APPROVED, "other": {}})
    assert list((await task_when(api, task, "input_required", TASKS | FORMS))["inputRequests"]) == [second]
    await update({first: {"action": "decline"}, second: {"action": "decline"}})
    call = await agent.next_call()
    assert [each["approve"] for each in call.history if "approve" in each] == [True, False]
    await call.finish({"type": "error", "code": "BROKEN", "message": "no"})
    result = (await task_when(api, task, "completed"))["result"]
    assert result["isError"] and result["structuredContent"]["failure"]["code"] == "agent_error"


async def test_only_its_owner_cancels_a_task(anns, agent):
    api = await anns()
    task = {"taskId": (await mcp.call(api, "supervisor", TASKS, input="Why?"))["taskId"]}
    call = await agent.next_call()
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert (await mcp.request(api.using("bob"), method, task, TASKS))["error"]["code"] == -32602
        assert (await mcp.request(api, method, task))["error"]["code"] == -32021
    for tool in ("longtask_wait", "longtask_stop"):
        assert (await mcp.call(api.using("bob"), tool, id=task["taskId"]))["isError"]
    await task_when(api, task, "working")
    await mcp.request(api, "tasks/cancel", task, TASKS)
    await call.closed_by_proxy()
    await task_when(api, task, "cancelled")


@pytest.mark.parametrize("said", [{"action": "cancel"}, {"action": "accept"}, APPROVED | {"content": {"approve": "y"}}])
async def test_a_form_that_is_not_filled_in_decides_nothing(anns, agent, said):
    api = await anns()
    stream, call = await begin(api, agent, FORMS)
    await call.finish(wire.approval())
    asked = await result_in(stream)
    again = WHY | {"requestState": asked["requestState"], "inputResponses": dict.fromkeys(asked["inputRequests"], said)}
    result = (await mcp.request(api, "tools/call", again, FORMS))["result"]
    assert result["structuredContent"]["state"] == "waiting" and len(agent.calls) == 1
    assert (await mcp.call(api, "longtask_wait", FORMS, id=stream.id))["inputRequests"] == asked["inputRequests"]


async def test_a_call_returns_before_its_client_would_tire_of_forms(anns, agent):
    api = await anns()
    stream, call = await begin(api, agent, FORMS)
    for number in range(10):
        await call.finish(wire.approval(f"ap{number}"))
        if "requestState" not in (asked := await result_in(stream)):
            break
        responses = {key: {"action": "decline"} for key in asked["inputRequests"]}
        again = WHY | {"requestState": asked["requestState"], "inputResponses": responses}
        stream = Stream(await mcp.post(api, "tools/call", again, FORMS))
        call = await agent.next_call()
    assert "longtask_wait" in asked["structuredContent"]["next"]


async def test_an_older_clients_messages_may_each_go_to_another_instance(anns, agent, postgres_store):
    one, other = [await anns(store=postgres_store) for _ in range(2)]
    session = await mcp.session_of(one, FORMS)
    stream, call = await begin(other, agent, session=session, request_id=7)
    await call.finish(wire.approval())
    while (form := await stream.next())["method"] != "elicitation/create":
        pass

    async def tell(message, session=session):
        reply = await one.using(Mcp_Session_Id=session).request("POST", "/mcp", {"jsonrpc": "2.0", **message})
        assert (reply.status, await reply.read()) == (202, b"")

    await tell({"id": form["id"], "result": APPROVED})
    call = await agent.next_call()
    assert call.history[-1]["approve"] is True
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 7}}
    await tell(cancel, await mcp.session_of(one))
    assert (await one.turn(stream.id))["status"] == "in_progress"
    await tell(cancel)
    assert (await result_in(stream))["structuredContent"]["state"] == "cancelled"


@pytest.mark.parametrize("older", [{}, {"session": "s", "request_id": 1}])
async def test_a_call_that_is_cancelled_while_its_turn_is_being_stored_is_stopped(
    start_proxy, agent, monkeypatch, older
):
    root = await start_proxy(agent)
    api, gateway, store = root.using("ann"), root.proxy.state.gateway, root.proxy.state.instance.store
    create, with_key, arrived, missed = store.turns.create, store.lookups.with_key, asyncio.Event(), asyncio.Event()

    async def slow_create(*arguments):
        arrived.set()
        await missed.wait()
        return await create(*arguments)

    async def noted_lookup(*arguments):
        found = await with_key(*arguments)
        missed.set()
        return found

    async def has_left():
        return not gateway.seats.tasks

    async def is_stopped():
        return (await api.get("/v1/responses?status=cancelled"))["data"]

    monkeypatch.setattr(store.turns, "create", slow_create)
    monkeypatch.setattr(access, "_START_WITHIN", 30)
    calling = asyncio.create_task(mcp.request(api, "tools/call", WHY, **older))
    await arrived.wait()
    if older:
        monkeypatch.setattr(store.lookups, "with_key", noted_lookup)
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        await api.using(Mcp_Session_Id="s").request("POST", "/mcp", cancel)
        await calling
    else:
        calling.cancel()
        await eventually(has_left)
        missed.set()
    await eventually(is_stopped)


async def test_a_lost_connection_stops_nothing_and_a_repeat_starts_nothing(anns, agent):
    api = await anns()
    older = {"session": await mcp.session_of(api), "request_id": 1}
    stream, call = await begin(api, agent, **older)
    stream.leave()
    (await mcp.post(api, "tools/call", {"name": "longtask_wait", "arguments": {"id": stream.id}})).close()
    await call.finish(*wire.step(), wire.checkpoint())
    await (await agent.next_call()).finish(*wire.said("Because."))
    result = (await mcp.request(api, "tools/call", WHY, **older))["result"]
    assert result["content"][0]["text"] == "Because." and len(agent.calls) == 2


async def test_an_instance_that_leaves_says_to_wait_again(start_proxy, agent):
    api = await start_proxy(agent, server={"drain": 0})
    session = await mcp.session_of(api, FORMS)
    stream, call = await begin(api, agent, session=session)
    await call.finish(wire.approval())
    while (await stream.next())["method"] != "elicitation/create":
        pass
    leaving = asyncio.create_task(api.shut_down())
    result = await result_in(stream)
    await leaving
    assert not result["isError"] and f'longtask_wait with id "{stream.id}"' in result["content"][0]["text"]
    assert (await (await start_proxy(agent)).turn(stream.id))["longtask"]["state"] == "waiting"


async def test_a_long_answer_is_cut_and_says_where_the_whole_is(anns, agent):
    api = (await anns()).using(X_Forwarded_Proto="https", X_Forwarded_Host="agents.example")
    stream, call = await begin(api, agent)
    await call.finish(wire.message("\ud83d" + "x" * 10 * LONGEST_ANSWER))
    result = await result_in(stream)
    assert result["structuredContent"]["answer"] == "?" + "x" * (LONGEST_ANSWER - 1) + "…"
    assert f"https://agents.example/v1/responses/{stream.id}" in result["content"][1]["text"]
    assert len(str(result)) < 2.1 * LONGEST_ANSWER


async def test_an_answer_outlives_its_events(anns, agent):
    api = await anns(store={"keep_events": 0.01})
    stream, call = await begin(api, agent)
    await call.finish(*wire.said("Because."))

    async def are_gone():
        async with await api.request("GET", f"/v1/responses/{stream.id}?stream=true") as reply:
            return reply.status == 410

    await eventually(are_gone)
    assert (await mcp.call(api, "longtask_wait", id=stream.id))["content"][0]["text"] == "Because."


async def test_bad_input_gets_the_protocols_own_error_and_starts_nothing(anns, agent):
    api = await anns()

    async def error_of(sending):
        response = await sending
        return response.status, (await mcp.reply_in(response))["error"]["code"]

    def raw(data, **headers):
        return api.using(**headers).request("POST", "/mcp", data=data)

    listing = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'
    assert await error_of(raw("{")) == (400, -32700)
    for body in (f"[{listing}]", "{}", listing.replace("1", "null")):
        assert await error_of(raw(body)) == (400, -32600)
    assert await error_of(raw(listing, MCP_Protocol_Version="1999-01-01")) == (400, -32022)
    assert await error_of(raw(listing, MCP_Protocol_Version=mcp.CURRENT)) == (400, -32602)
    assert await error_of(mcp.post(api, "tools/call", {"name": 7}, session="s")) == (200, -32602)
    assert await error_of(mcp.post(api, "prompts/list")) == (404, -32601)
    assert await error_of(mcp.post(api, "prompts/list", session="s")) == (200, -32601)
    for params in ({"name": "nobody"}, WHY | {"requestState": "?"}, WHY | {"inputResponses": {"a": APPROVED}}):
        assert await error_of(mcp.post(api, "tools/call", params)) == (200, -32602)
    assert await error_of(api.request("GET", "/mcp")) == (405, -32600)

    # The model can mend these, so it is told.
    for arguments, named in [({}, "input"), ({"input": " "}, "input"), ({"input": "Hi", "approve": True}, "approve")]:
        result = await mcp.call(api, "supervisor", **arguments)
        assert result["isError"] and named in result["content"][0]["text"]
    for turn_id in ("resp_unknown", "\0", 7):
        assert (await mcp.call(api, "longtask_wait", id=turn_id))["isError"]
    assert not agent.calls
