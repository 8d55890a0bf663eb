"""Turns through the proxy on LongRunningAgentServer."""

import asyncio

import pytest

from tests.support import wire
from tests.support.api import eventually, scenario
from tests.vendors.crashing import WORDS, assert_outlives_a_kill

pytestmark = pytest.mark.soak


@pytest.fixture
def start(start_proxy, long_running):
    return lambda path="/responses", **route: start_proxy(long_running.url + path, agent="background", **route)


@pytest.mark.parametrize("path", ["/responses", "/invocations"])
async def test_a_turn_and_its_follow_up(start, path):
    api = await start(path)
    first = await (await api.stream("Hi")).final()
    assert wire.kinds(first["output"]) == ["mcp_call", "assistant"]
    second = await (await api.stream("More", previous_response_id=first["id"])).final()
    assert wire.texts(first["output"] + second["output"]) == ["Answer 1: Hi", "Answer 2: More"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_turn_outlives_a_kill_of_the_proxy_in_mid_sentence(chosen_store, servers, http, long_running, agent):
    long_running.relay_to(agent)
    last, settings = wire.message("".join(WORDS)), {"agent": "background", "store": chosen_store}
    await assert_outlives_a_kill(servers, http, agent, wire.delta, last, f"{long_running.url}/responses", settings)


@pytest.mark.parametrize("words_before", [1, 2])
async def test_a_cut_doubles_no_word_although_the_server_repeats_its_first(start, long_running, agent, words_before):
    long_running.relay_to(agent)
    stream = await (await start()).stream()
    call = await agent.next_call()
    for word in WORDS[:words_before]:
        await call.send(wire.delta(word))
        await stream.until("response.output_text.delta")
    long_running.cut_connections()
    await stream.until("reattached")
    await call.finish(*map(wire.delta, WORDS[words_before:]), wire.message("".join(WORDS)))
    assert wire.texts((await stream.final())["output"]) == [wire.streamed_text(stream.events)] == ["".join(WORDS)]


async def test_a_held_approval_runs_its_tool_once(start, long_running, simulator):
    long_running.play(simulator)
    api = await start(approvals="hold")
    stream = await api.stream(**scenario("approval"))
    (request,) = (await stream.until("waiting"))["longtask"]["pending"]
    await api.answer(stream.id, request["id"], approve=True)
    assert "You approved" in wire.texts((await stream.final())["output"])[-1]
    assert (await simulator.task("task"))["tool_runs"] == {"1": 1, "2": 1, "approval_1": 1}


async def test_a_handler_that_raises_fails_the_turn_with_its_words(start):
    failure = (await (await (await start()).stream("fail")).final())["longtask"]["failure"]
    assert failure["code"] == "agent_error" and "The tool broke." in failure["detail"]


async def test_stop_says_that_the_agent_has_no_cancel(start, long_running, agent):
    long_running.relay_to(agent)
    api = await start()
    stream = await api.stream()
    await (await agent.next_call()).send(wire.delta("One "))
    await stream.until("response.output_text.delta")
    assert (await api.stop(stream.id))["status"] == "cancelled"

    async def runs_on():
        return (await api.turn(stream.id))["longtask"]["agent_stopped"] is False

    await eventually(runs_on)


async def test_a_crash_of_the_agent_never_doubles_the_answer(start, long_running, agent):
    long_running.relay_to(agent)
    stream = await (await start()).stream()
    await (await agent.next_call()).send(wire.delta("One "), wire.delta("two "))
    while wire.streamed_text(stream.events) != "One two ":
        assert await stream.next()
    long_running.crash()
    await asyncio.to_thread(long_running.start)
    await (await agent.next_call()).finish(*wire.said("One two three", "m2"))
    response = await stream.final()
    assert "started its run again" in response["longtask"]["failure"]["detail"]
    assert wire.streamed_text(stream.events).count("One") == 1


async def test_doctor_knows_the_server(doctor, long_running, shared_vendor):
    url = f"{long_running.url}/responses"
    assert (await doctor(long_running)).says("Kind", "FAIL", f'agent = "background" and upstream = "{url}"')
    screen = await doctor(url, endpoint=None, agent="background", prompt="Hi")
    assert screen.passed and screen.says("Kind", "ok") and screen.says("Turn", "ok")
    without_database = await asyncio.to_thread(shared_vendor, "long_running", "databricks_ai_bridge")
    assert (await doctor(f"{without_database.url}/responses", agent="background")).says("Kind", "FAIL", "its database")
