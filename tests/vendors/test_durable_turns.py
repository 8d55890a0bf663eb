"""Turns through the proxy on DurableAgentServer."""

import asyncio

import pytest

from tests.support import wire
from tests.support.api import scenario
from tests.vendors.crashing import WORDS, assert_outlives_a_kill

soak = pytest.mark.soak
each_style = pytest.mark.parametrize("style", ["template", "responses", "output"])


def as_delta(text):
    return {"type": "delta", "content": text, "id": "m1"}


def as_message(text):
    return {"type": "message", "message": {"role": "assistant", "content": text}}


@pytest.fixture
def start_on(start_proxy, durable):
    def start(style, **route):
        durable.answer_by_itself(style)
        return start_proxy(durable, agent="durable", **route)

    return start


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=soak)])
async def test_a_turn_outlives_a_kill_of_the_proxy_in_mid_sentence(chosen_store, servers, http, durable, agent):
    durable.relay_to(agent)
    last = as_message("".join(WORDS))
    await assert_outlives_a_kill(
        servers, http, agent, as_delta, last, durable.url, {"agent": "durable", "store": chosen_store}
    )


@soak
@each_style
async def test_each_style_of_handler_gives_the_same_turn_and_keeps_its_session(start_on, style):
    api = await start_on(style)
    stream = await api.stream("Hi")
    first = await stream.final()
    call, _ = first["output"]
    assert (call["name"], call["arguments"].replace(" ", "")) == ("look_up", '{"q":3}')
    assert (call["type"], call["output"]) == ("mcp_call", "45.5")
    assert wire.texts(first["output"]) == [wire.streamed_text(stream.events)] == ["Answer 1: Hi"]
    second = await (await api.stream("More", previous_response_id=first["id"])).final()
    assert wire.texts(second["output"]) == ["Answer 2: More"]


@soak
@each_style
@pytest.mark.parametrize(("approve", "answer"), [(True, "It is published."), (False, "I left it unpublished.")])
async def test_a_held_approval(start_on, style, approve, answer):
    api = await start_on(style, approvals="hold")
    stream = await api.stream("publish it")
    (request,) = (await stream.until("waiting"))["longtask"]["pending"]
    await api.answer(stream.id, request["id"], approve=approve)
    response = await stream.final()
    assert (response["status"], wire.texts(response["output"])) == ("completed", [answer])
    results = [item["call_id"] for item in response["output"] if item.get("output")]
    assert results == [request["id"]] * approve


@soak
@each_style
async def test_a_client_approves_in_its_next_turn(start_on, style):
    api = await start_on(style)
    first = await (await api.stream("publish it")).final()
    answer = {"type": "mcp_approval_response", "approval_request_id": first["output"][-2]["id"], "approve": True}
    second = await (await api.stream([answer], previous_response_id=first["id"])).final()
    assert wire.texts(second["output"]) == ["It is published."]


@soak
@each_style
async def test_a_new_message_denies_the_request_and_still_reaches_the_agent(start_on, style):
    api = await start_on(style)
    first = await (await api.stream("publish it")).final()
    second = await (await api.stream("No, look it up", previous_response_id=first["id"])).final()
    assert wire.texts(second["output"])[-1] == "Answer 2: No, look it up"


@soak
@each_style
async def test_a_handler_that_raises_fails_the_turn(start_on, style):
    response = await (await (await start_on(style)).stream("fail")).final()
    assert (response["status"], response["longtask"]["failure"]["code"]) == ("failed", "agent_error")


@soak
@each_style
async def test_a_cut_in_a_tool_call_runs_nothing_twice(start_proxy, durable, simulator, style):
    durable.play(simulator, style)
    stream = await (await start_proxy(durable, agent="durable")).stream(**scenario(hold="tool"))
    await simulator.wait("task", "holding")
    durable.cut_connections()
    await stream.until("reattached")
    await simulator.release("task")
    response, record = await stream.final(), await simulator.task("task")
    assert wire.characters_said(response["output"], stream.events) == record["said"]
    assert (response["status"], record["runs"], set(record["tool_runs"].values())) == ("completed", 1, {1})


@soak
async def test_stop_says_that_the_agent_runs_on(start_proxy, durable, agent):
    durable.relay_to(agent)
    api = await start_proxy(durable, agent="durable")
    stream = await api.stream()
    await (await agent.next_call()).send(as_delta("One "))
    await stream.until("response.output_text.delta")
    stopped = await api.stop(stream.id)
    assert (stopped["status"], stopped["longtask"]["agent_stopped"]) == ("cancelled", False)
    assert wire.texts(stopped["output"])[0] == "One "


@soak
@pytest.mark.parametrize("has_spoken", [False, True])
async def test_a_crash_of_the_agent_never_doubles_the_answer(start_proxy, durable_on_postgres, agent, has_spoken):
    server = durable_on_postgres
    server.relay_to(agent)
    stream = await (await start_proxy(server, agent="durable")).stream()
    call = await agent.next_call()
    if has_spoken:
        await call.send(as_delta("One "))
        await stream.until("response.output_text.delta")
    server.crash()
    await asyncio.to_thread(server.start)
    await (await agent.next_call()).finish(as_delta("One two"), as_message("One two"))
    response = await stream.final()
    if has_spoken:
        assert response["status"] == "failed" and wire.streamed_text(stream.events).count("One") == 1
    else:
        assert wire.texts(response["output"]) == ["One two"] and wire.notices(stream.events, "agent_restarted")


@soak
async def test_doctor_knows_the_server(doctor, durable):
    assert (await doctor(durable)).says("Kind", "FAIL", f'agent = "durable" and upstream = "{durable.url}"')
    screen = await doctor(f"{durable.url}/api/invocations", endpoint=None, agent="durable", prompt="publish it")
    assert screen.passed and screen.says("Kind", "ok") and screen.says("Turn", "ok", "asking for an approval")
