"""WebSocket mode, through the OpenAI SDK where it can send what is needed."""

import asyncio

import openai
import pytest
from openai.lib.responses_websocket import AsyncResponsesWebSocketSession, ResponsesWebSocketLimits

from tests.support import wire
from tests.support.api import eventually, scenario
from tests.support.sockets import Socket
from tests.support.well_formed import assert_well_formed

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}


@pytest.fixture
def connect(stack, start_proxy):
    async def start(upstream, **settings):
        api = (await start_proxy(upstream, **settings)).using("token")
        return await Socket.of_sdk(stack, api), api

    return start


async def running(socket, agent, **body):
    """A turn that has written a word: its id and the agent's side of it."""
    await socket.create(**body)
    call = await agent.next_call()
    await call.send(wire.delta("One"))
    turn_id = (await socket.until("response.created"))["response"]["id"]
    await socket.until("response.output_text.delta")
    return turn_id, call


async def test_the_long_task_is_the_same_stream_as_over_http(connect, simulator):
    socket, api = await connect(simulator)
    await socket.create(**scenario())
    final = await socket.final()
    assert socket.events.pop(1) == socket.events[0] | {"type": "response.in_progress"}
    assert assert_well_formed(socket.events) == final and final["longtask"]["segments"] == 3
    assert socket.events == await (await api.resume(final["id"])).rest()


async def test_the_sdks_lanes_run_side_by_side_and_follow_a_steer(start_proxy, agent):
    api = await start_proxy(agent)
    limits = ResponsesWebSocketLimits(4, 1000, 1000, 2**20, 2**20)
    async with (
        openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token") as client,
        client.responses.connect() as connection,
        AsyncResponsesWebSocketSession(connection, limits=limits) as session,
    ):
        slow, quick = session.lane("slow"), session.lane("quick")
        await slow.send({"type": "response.create", "input": "Slow"})
        call = await agent.next_call()
        await call.send(*wire.said("Before"))
        await quick.send({"type": "response.create", "input": "Quick"})
        await (await agent.next_call()).finish(*wire.said("Done"))
        assert (await quick.get_final_response()).output_text == "Done"
        turn_id = (await slow.recv()).response.id
        await slow.send({"type": "response.steer", "previous_response_id": turn_id, "input": "Shorter"})
        while (await slow.recv()).type != "response.steer.accepted":
            pass
        await call.finish()
        await (await agent.next_call()).finish(*wire.said("After", "m2"))
        first = await slow.get_final_response()
        assert (first.output_text, first.incomplete_details.reason) == ("Before", "steered")
        assert (await slow.recv()).type == "response.created"
        assert (await slow.get_final_response()).output_text == "After"
    assert not any(name.lower().startswith("sec-websocket") for name in call.headers)


async def test_responses_on_one_lane_run_one_after_another(connect, agent):
    socket, _ = await connect(agent)
    _, call = await running(socket, agent)
    await socket.create("Second")
    await socket.create("Aside", stream_id="other", generate=False)
    assert (await socket.until("response.completed"))["stream_id"] == "other" and len(agent.calls) == 1
    await call.finish()
    await (await agent.next_call()).finish(wire.message("Two"))
    assert [wire.texts((await socket.final())["output"]) for _ in range(2)] == [["One"], ["Two"]]


async def test_each_steer_that_is_read_splits_the_response(connect, agent):
    socket, api = await connect(agent)
    turn_id, call = await running(socket, agent, stream_id="a")
    first = await socket.steer(turn_id, "Shorter")
    second = await socket.steer(turn_id, [wire.user([{"type": "input_text", "text": "In French"}])])
    assert first["type"] == second["type"] == "response.steer.accepted" and first["steer"] != second["steer"]
    await call.finish(wire.message("One"), *wire.step(), wire.checkpoint())
    call = await agent.next_call()
    assert call.history[-1] == wire.user("Shorter\nIn French")
    await call.send(wire.delta("T", "m2"), wire.delta("w", "m2"))
    before = await socket.final()
    assert (before["id"], before["incomplete_details"], len(before["output"])) == (turn_id, {"reason": "steered"}, 2)
    socket.events.clear()
    successor = (await socket.next())["response"]
    assert successor["id"] != turn_id and (successor["previous_response_id"], successor["output"]) == (turn_id, [])
    await socket.until("response.output_text.delta")
    for piece in "oo":
        await call.send(wire.delta(piece, "m2"))
        await socket.until("response.output_text.delta")
    assert (await socket.steer(successor["id"], "Again"))["type"] == "response.steer.accepted"
    await call.finish(wire.message("Twoo", "m2"))
    await (await agent.next_call()).finish(*wire.said("Three", "m3"))
    middle, last = await socket.final(), await socket.final()
    assert (middle["id"], wire.texts(middle["output"])) == (successor["id"], ["Twoo"])
    assert (last["previous_response_id"], wire.texts(last["output"])) == (successor["id"], ["Three"])
    assert wire.streamed_text(socket.events) == "TwooThree" and last["status"] == "completed"
    assert {event["output_index"] for event in socket.events if "output_index" in event} == {0}
    assert {event["stream_id"] for event in socket.events} == {"a"}
    numbers = [event["sequence_number"] for event in socket.events]
    assert numbers == sorted(numbers)
    assert wire.texts((await api.turn(last["id"]))["output"]) == ["One", "Twoo", "Three"]


async def test_a_successors_id_works_over_http_on_any_instance(connect, start_proxy, agent, postgres_store):
    socket, _ = await connect(agent, store=postgres_store)
    other = (await start_proxy(agent, store=postgres_store)).using("token")
    turn_id, call = await running(socket, agent)
    await socket.steer(turn_id, "Shorter")
    await call.finish()
    await (await agent.next_call()).send(wire.message("Two", "m2"))
    successor = (await socket.until("response.created"))["response"]["id"]
    await socket.until("response.output_item.done")
    await other.steer(successor, "Over HTTP")
    await other.using("another").get(f"/v1/responses/{successor}", 404)
    assert (await other.stop(successor))["status"] == "cancelled"
    assert (await socket.final())["id"] == successor
    await other.start("Next", previous_response_id=successor)
    assert wire.texts((await agent.next_call()).history) == ["Why?", "One", "Shorter", "Two", "Next"]


async def test_a_steer_over_http_splits_nothing(connect, agent):
    socket, api = await connect(agent)
    turn_id, call = await running(socket, agent)
    await api.steer(turn_id, "Shorter")
    await call.finish()
    await (await agent.next_call()).finish(wire.message("Two", "m2"))
    assert wire.texts((await socket.final())["output"]) == ["One", "Two"]


async def test_stop_ends_the_response_once_and_hands_the_steer_back(connect, agent):
    socket, api = await connect(agent)
    turn_id, _ = await running(socket, agent)
    given = [wire.user("Shorter")]
    accepted = await socket.steer(turn_id, given)
    await api.stop(turn_id)
    assert (await socket.final())["status"] == "cancelled"
    failed = await socket.next()
    assert (failed["steer"], failed["error"]["code"]) == (accepted["steer"] | {"input": given}, "response_not_active")
    assert "error" not in [event["type"] for event in socket.events]


async def test_a_steer_that_the_agent_refuses_fails_and_splits_nothing(connect, agent):
    socket, _ = await connect(agent)
    turn_id, call = await running(socket, agent)
    await socket.steer(turn_id, "Shorter")
    await call.finish(wire.checkpoint())
    (await agent.next_call()).refuse(400)
    call = await agent.next_call()
    await call.send(wire.delta("Two", "m2"))
    assert (await socket.until("response.steer.failed"))["error"]["code"] == "successor_creation_failed"
    await call.finish()
    assert (await socket.final())["id"] == turn_id


@pytest.mark.parametrize(
    ("asking", "stub", "answer"),
    [
        (wire.approval(), {"type": "mcp_approval_response", "approval_request_id": "ap1"}, {"approve": True}),
        (
            wire.call("c1", "weather"),
            {"type": "function_call_output", "call_id": "c1", "name": "weather"},
            {"output": ""},
        ),
    ],
)
async def test_a_steer_waits_for_the_input_that_the_client_owes(connect, agent, asking, stub, answer):
    socket, _ = await connect(agent)
    turn_id, call = await running(socket, agent, **{"tools": [WEATHER]} if "call_id" in stub else {})
    accepted = await socket.steer(turn_id, "Shorter")
    await call.finish(wire.message("One"), asking)
    assert (await socket.final())["status"] == "completed"
    pending = await socket.next()
    assert (pending["steer"], pending["required_input"]) == (accepted["steer"], [stub])
    for refuse in (True, False):
        await socket.create([stub | answer, wire.user("And then?")], previous_response_id=turn_id)
        call = await agent.next_call()
        sent = stub | answer | ({"id": "ap1"} if "approve" in answer else {})
        assert call.history[-3:] == [sent, wire.user("Shorter"), wire.user("And then?")]
        if refuse:
            call.refuse(429, Retry_After="2")
            error = await socket.until("error")
            assert (error["status"], error["error"]["headers"]) == (429, {"retry-after": "2"})
    await call.finish(wire.message("Two"))
    await socket.final()
    await socket.create("Once more", previous_response_id=turn_id)
    assert "Shorter" not in wire.texts((await agent.next_call()).history)


async def test_a_steer_that_cannot_be_taken_comes_back_without_an_id(connect, agent):
    socket, api = await connect(agent)
    turn_id, call = await running(socket, agent)
    image = [wire.user([{"type": "input_image", "image_url": "data:,"}])]
    for target, given, code in [
        ("resp_none", "Hi", "response_not_found"),
        (turn_id, " ", "invalid_input"),
        (turn_id, image, "invalid_input"),
        (turn_id, [{"role": "system", "content": "Hi"}], "invalid_input"),
        (turn_id, "x" * 70_000, "too_many_pending_steers"),
    ]:
        failed = await socket.steer(target, given)
        assert (failed["steer"], failed["error"]["code"]) == ({"previous_response_id": target, "input": given}, code)
    await socket.steer(turn_id, "Shorter")
    (steer,) = (await api.turn(turn_id))["longtask"]["steering"]
    await api.delete(f"/v1/responses/{turn_id}/steer/{steer['id']}")
    assert (await socket.until("response.steer.failed"))["steer"]["input"] == "Shorter"
    await call.finish()
    await socket.final()
    assert (await socket.steer(turn_id, "Late"))["error"]["code"] == "response_already_completed"


async def test_without_notices_a_steer_still_splits(connect, agent):
    socket, _ = await connect(agent, notices=False)
    turn_id, call = await running(socket, agent)
    await socket.steer(turn_id, "Shorter")
    await call.finish()
    await (await agent.next_call()).finish(wire.message("Two", "m2"))
    assert [(await socket.final())["status"] for _ in range(2)] == ["incomplete", "completed"]
    assert not wire.notices(socket.events)


@pytest.mark.parametrize("store", [True, False])
async def test_generate_false_stores_the_input_and_calls_nobody(connect, agent, store):
    socket, _ = await connect(agent)
    await socket.create("Background", generate=False, store=store)
    first = await socket.final()
    assert socket.events.pop(1)["type"] == "response.in_progress"
    assert assert_well_formed(socket.events)["output"] == [] and not agent.calls
    await socket.create("Question", previous_response_id=first["id"], store=store)
    call = await agent.next_call()
    assert wire.texts(call.history) == ["Background", "Question"] and "generate" not in call.body


async def test_an_unstored_turn_is_its_sockets_alone_and_goes_with_it(start_proxy, stack, agent, monkeypatch):
    monkeypatch.setattr("proxy.runtime.cluster.retention.UNSTORED_GRACE", 0.5)
    started = await start_proxy(agent, abandon_after=0.2)
    api, turns = started.using("token"), started.proxy.state.instance.store.turns
    socket, other = await Socket.of_sdk(stack, api), await Socket.of_sdk(stack, api)
    ids = []
    for each in (socket, other):
        await each.create(store=False)
        await (await agent.next_call()).finish(wire.message("One"))
        ids.append((await each.final())["id"])
    await other.create(previous_response_id=ids[0])
    assert (await other.next())["error"]["code"] == "previous_response_not_found"
    await api.get(f"/v1/responses/{ids[0]}", 404)

    async def younger_is_gone():
        return await turns.get(ids[1]) is None

    await other.close()
    await eventually(younger_is_gone)
    await socket.create("More", previous_response_id=ids[0], store=False)
    call = await agent.next_call()
    assert wire.texts(call.history) == ["Why?", "One", "More"]
    call.refuse(400)
    assert (await socket.next())["error"]["code"] == "REFUSED"
    await socket.create("More", previous_response_id=ids[0], store=False)
    assert (await socket.next())["error"]["code"] == "previous_response_not_found"


async def test_a_socket_forgets_its_oldest_turn(connect, agent, monkeypatch):
    monkeypatch.setattr("proxy.web.websocket.past.MAX_REMEMBERED", 1)
    socket, _ = await connect(agent)
    ids = []
    for _ in range(2):
        await socket.create(store=False)
        await (await agent.next_call()).finish(wire.message("One"))
        ids.append((await socket.final())["id"])
    codes = [(await socket.steer(each, "More"))["error"]["code"] for each in ids]
    assert codes == ["response_not_found", "response_already_completed"]
    await socket.create("More", previous_response_id=ids[0])
    assert (await socket.next())["error"]["code"] == "previous_response_not_found"


async def test_closing_the_socket_is_leaving(connect, agent):
    socket, api = await connect(agent, abandon_after=0.1)
    turn_id, call = await running(socket, agent)
    await socket.close()
    await asyncio.wait_for(call.left.wait(), 30)
    assert (await (await api.resume(turn_id)).final())["status"] == "cancelled"


async def test_a_prewarmed_response_calls_no_agent_and_outlives_a_failed_fork(connect, agent):
    socket, _ = await connect(agent)
    await socket.create("Background", store=False, stream_id="main", prompt_cache_options={"prewarm": True})
    link = {"previous_response_id": (await socket.final())["id"], "store": False}
    assert not agent.calls
    await socket.create("Aside", stream_id="fork", **link)
    (await agent.next_call()).refuse(400)
    assert (await socket.next())["stream_id"] == "fork"
    await socket.create("Question", stream_id="main", **link)
    call = await agent.next_call()
    await call.finish(wire.message("Yes"))
    assert [(await socket.next())["type"] for _ in range(2)] == ["response.created", "response.in_progress"]
    assert wire.texts(call.history) == ["Background", "Question"]
