"""Turns that nobody follows: in the foreground they pause, and in the background they outlive their token."""

import pytest
from aiohttp import web

from tests.support.api import CLOSED, INSIDER, eventually, scenario
from tests.support.wire import checkpoint, notices, said, step, texts

TOKENS = {"ana-old": "ana@example.com", "ana-new": "ana@example.com", "bob": "bob@example.com"}
BY_USER = {"identity": "databricks"}


def phase_of(api, turn_id):
    return api.proxy.state.instance.drivers.get(turn_id).run.phase


async def leave_until_paused(api, stream, end_segment):
    stream.leave()

    async def is_alone():
        return not api.proxy.state.instance.presence.followed

    async def is_paused():
        return phase_of(api, stream.id) == "paused"

    await eventually(is_alone)
    await end_segment()
    await eventually(is_paused)


async def paused(begin, **settings):
    api, stream, call = await begin(**settings)
    await leave_until_paused(api, stream, lambda: call.finish(*step(), checkpoint()))
    return api, stream.id


@pytest.mark.parametrize("comes", ["reader", "poll"])
async def test_no_segment_starts_until_somebody_comes_back(begin, agent, comes):
    api, turn_id = await paused(begin)
    assert len(agent.calls) == 1
    back = await api.resume(turn_id) if comes == "reader" else await api.turn(turn_id)
    await (await agent.next_call()).finish(*said("All of it"))
    response = await (back if comes == "reader" else await api.resume(turn_id)).final()
    assert (response["status"], texts(response["output"])) == ("completed", ["All of it"])


async def test_a_reader_at_another_instance_ends_the_pause(begin, agent, start_proxy, postgres_store):
    _, turn_id = await paused(begin, store=postgres_store)
    back = await (await start_proxy(agent, store=postgres_store)).resume(turn_id)
    await (await agent.next_call()).finish(*said("All of it"))
    assert (await back.final())["status"] == "completed"


async def test_a_paused_turn_is_abandoned_without_another_segment(begin, agent):
    api, turn_id = await paused(begin, abandon_after=2)

    async def is_let_go():
        return not api.proxy.state.instance.drivers.count

    await eventually(is_let_go)
    assert (await api.turn(turn_id))["status"] == "cancelled" and len(agent.calls) == 1


@pytest.fixture
async def workspace(start_simulator):
    return await start_simulator(tokens=TOKENS)


async def expire_under_a_turn(workspace, api):
    turn_id = await api.using("ana-old").start(**scenario(hold="step"))
    await workspace.wait("task", "holding")
    await workspace.delete("/simulator/tokens/ana-old")
    await workspace.release("task")

    async def settled():
        turn = (await api.proxy.state.instance.store.turns.get(turn_id)).turn
        return turn.state != "running" and turn

    return await eventually(settled)


@pytest.mark.parametrize("path", ["/v1/responses/{id}", "/v1/responses", "/v1/conversations"])
async def test_a_background_turn_goes_on_at_its_owners_next_request_with_a_new_token(workspace, start_proxy, path):
    api = await start_proxy(workspace, auth=BY_USER)
    turn = await expire_under_a_turn(workspace, api)
    assert (turn.state, turn.waiting_for) == ("waiting", "credential")
    await api.using("bob").get("/v1/responses")
    await api.using("bob").get(f"/v1/responses/{turn.id}", 404)
    await api.using("ana-new").get(path.format(id=turn.id))
    record = await workspace.wait("task", "finished")
    assert "bob" not in record["tokens"] and set(record["tool_runs"].values()) == {1}
    stream = await api.using("ana-new").resume(turn.id)
    assert (await stream.final())["status"] == "completed"
    news = [each["event"] for each in notices(stream.events)]
    assert [each for each in news if each not in ("continued", "hand_off")] == ["waiting", "resumed"]


async def test_the_agent_gets_none_of_the_parameters_of_the_list_that_woke_its_turn(agent, start_proxy):
    api = await start_proxy(agent, auth=CLOSED)
    api.headers = INSIDER
    turn_id = await api.using("old").start()
    await (await agent.next_call()).finish(*step(), checkpoint())
    (await agent.next_call()).respond(web.json_response({"message": "Token is expired"}, status=401))

    async def waits():
        return (await api.proxy.state.instance.store.turns.get(turn_id)).turn.waiting_for == "credential"

    await eventually(waits)
    await api.using("new").get("/v1/responses?limit=5&api_key=k&owner=ann")
    assert (await agent.next_call()).request.query_string == "api_key=k"


async def test_the_wait_outlives_its_instance(workspace, start_proxy):
    first = await start_proxy(workspace, auth=BY_USER)
    turn = await expire_under_a_turn(workspace, first)
    await first.shut_down()
    stream = await (await start_proxy(workspace, auth=BY_USER)).using("ana-new").resume(turn.id)
    assert (await stream.final())["status"] == "completed"


async def test_the_wait_ends_after_credential_wait(workspace, start_proxy):
    api = await start_proxy(workspace, auth=BY_USER, credential_wait=0.5)
    turn_id = (await expire_under_a_turn(workspace, api)).id

    async def failure():
        return (await api.proxy.state.instance.store.turns.get(turn_id)).turn.failure

    assert (await eventually(failure)).code == "agent_credential_expired"


async def test_the_wait_ends_in_time_although_its_route_was_removed(workspace, start_proxy):
    api = await start_proxy(workspace, auth=BY_USER, credential_wait=0.5)
    settings = api.proxy.state.settings
    turn_id = (await expire_under_a_turn(workspace, api)).id
    other = settings.routes[0].model_copy(update={"name": "other", "credential_wait": 3600})
    await api.proxy.reload(settings.model_copy(update={"routes": [other]}), {})

    async def failure():
        return (await api.proxy.state.instance.store.turns.get(turn_id)).turn.failure

    assert (await eventually(failure)).code == "agent_credential_expired"


async def test_a_token_that_is_itself_the_owner_is_not_waited_for(agent, start_proxy):
    api = (await start_proxy(f"{agent.url}/invocations")).using("bare")
    turn_id = await api.start()
    await (await agent.next_call()).finish(*step(), checkpoint())
    (await agent.next_call()).refuse(403)

    async def failure():
        return (await api.turn(turn_id))["longtask"]["failure"]

    assert (await eventually(failure))["code"] == "agent_credential_expired"


@pytest.mark.parametrize("asks", ["/v1/responses", "/v1/conversations"])
async def test_a_foreground_turn_that_a_drain_left_waiting_is_still_abandoned(workspace, start_proxy, asks):
    first = await start_proxy(workspace, auth=BY_USER)
    stream = await first.using("ana-old").stream(**scenario(hold="step"))
    await workspace.wait("task", "holding")
    await leave_until_paused(first, stream, lambda: workspace.release("task"))
    await first.proxy.drain()
    await first.shut_down()
    api = await start_proxy(workspace, auth=BY_USER, abandon_after=0.2)
    await api.using("ana-new").get(asks)

    async def is_cancelled():
        return (await api.proxy.state.instance.store.turns.get(stream.id)).turn.state == "cancelled"

    assert await eventually(is_cancelled)
