import asyncio
import json
import time

import aiohttp
import pytest

from proxy.simulator import QUESTION_TOOL, SCENARIOS
from tests.simulator.agent_client import PATH, Agent, Stream, body, go_on, user

PROMPTS = {scenario.name: scenario.prompt for scenario in SCENARIOS}
ASK = [user("Analyse revenue")]


@pytest.fixture
async def agent(aiohttp_client):
    return await Agent.start(aiohttp_client)


def of_type(items, kind):
    return [item for item in items if item.get("type") == kind]


def texts(items):
    return [item["content"][0]["text"] for item in of_type(items, "message")]


async def test_the_long_task_has_three_segments_with_clashing_ids(agent):
    history = await agent.run(ASK)
    assert [item["step"] for item in of_type(history, "task_continue_request")] == [2, 4]
    assert [item["call_id"] for item in of_type(history, "function_call")] == ["call_1", "call_2"] * 3
    assert [item.get("id") for item in of_type(history, "function_call_output")] == ["fc_1", None] * 3
    assert "<name>pricing-policy</name>" in texts(history)
    assert "| EMEA |" in texts(history)[-1]
    assert history[-1]["content"][0]["annotations"]
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_the_stream_is_bare(agent):
    stream = await agent.segment(ASK)
    assert stream.raw.endswith(b"data: [DONE]\n\n")
    assert {event["type"] for event in stream.events} == {"response.output_text.delta", "response.output_item.done"}
    assert [event for event in stream.events if "databricks_output" in event] == stream.events[-1:]


async def test_without_long_task_it_asks_in_plain_text(agent):
    reply = await (await agent.http.post("/invocations", json={"input": "Analyse revenue"})).json()
    assert "continue, or wrap up" in texts(reply["output"])[-1]
    assert not of_type(reply["output"], "task_continue_request")


async def test_approvals_run_only_when_granted(agent):
    history = await agent.run([user(PROMPTS["approval"])], approvals=2)
    granted, denied = history[-2:]
    for request, approve in ((granted, True), (denied, False)):
        ids = {"id": request["id"], "approval_request_id": request["id"]}
        history.append({"type": "mcp_approval_response", "approve": approve, **ids})
    stream = await agent.segment(history, approvals=2)
    assert [item["call_id"] for item in of_type(stream.items, "function_call_output")] == [granted["id"]]
    assert "denied publishing page 2" in stream.text
    await agent.assert_finished_with_each_tool_run_once(3)


async def test_the_answer_to_a_question_is_echoed(agent):
    history = await agent.run([user(PROMPTS["question"])])
    assert history[-1]["name"] == QUESTION_TOOL
    assert json.loads(history[-1]["arguments"]).keys() == {"question", "options"}
    history.append({"type": "function_call_output", "call_id": history[-1]["call_id"], "output": "Bookings"})
    assert '"Bookings"' in (await agent.segment(history)).text


async def test_no_delta_holds_a_whole_suggestions_tag(agent):
    stream = await agent.segment([user("Please suggest something")])
    assert stream.text.endswith("</next_actions>")
    assert not any("next_actions" in delta for delta in stream.deltas)


async def test_a_stall_is_silence_that_pace_scales(agent):
    started = time.monotonic()
    await agent.run(ASK, scenario="stall", pace=0.01, delay=0, deltas=1)
    assert time.monotonic() - started >= 0.2
    await agent.assert_finished_with_each_tool_run_once(3)


@pytest.mark.parametrize("message", ["Continue the task: it broke.", ASK[0]["content"], "Use euros"])
@pytest.mark.parametrize(
    ("scenario", "ending", "runs"),
    [("timeout", b"DEADLINE_EXCEEDED", 3), ("error", b"INTERNAL_ERROR", 3), ("output_limit", b"max_output_tokens", 6)],
)
async def test_a_broken_scenario_breaks_once(agent, scenario, ending, runs, message):
    stream = await agent.segment(ASK, scenario=scenario)
    assert ending in json.dumps(stream.events[-1]).encode()
    history = ASK + stream.items
    if scenario == "timeout":
        history.append({"type": "function_call_output", "call_id": history[-1]["call_id"], "output": "Unknown."})
    await agent.run([*history, user(message)], scenario=scenario)
    await agent.assert_finished_with_each_tool_run_once(runs)


async def test_a_cut_drops_the_connection_in_the_middle_of_text(agent):
    response = await agent.post(ASK, scenario="cut", pace=0.001)
    received = b""
    with pytest.raises(aiohttp.ClientPayloadError):
        async for chunk in response.content.iter_any():
            received += chunk
    assert "delta" in Stream(received).events[-1]
    await agent.run([*ASK, *Stream(received).items, user("Continue the task.")], scenario="cut")
    await agent.assert_finished_with_each_tool_run_once(3)
    assert (await agent.stats())["closed_at"] is None


async def test_the_first_follow_up_is_rate_limited_twice(agent):
    history = await agent.follow_up([user(PROMPTS["rate_limit"])])
    for _ in range(2):
        response = await agent.post(history)
        assert (response.status, response.headers["Retry-After"]) == (429, "0")
    await agent.run(history)
    assert (await agent.stats())["statuses"] == [200, 429, 429, 200]


async def test_echo_is_verbatim(agent):
    text = " é\u2028\x00\ud800\n\n<b> "
    stream = await agent.segment([user(text)], scenario="echo")
    assert stream.text == stream.items[1]["output"] == texts(stream.items)[0] == text


async def test_a_steer_is_quoted_and_the_task_goes_on(agent):
    history = await agent.run([*await agent.follow_up(ASK), user("What about euros?")])
    assert sum('"What about euros?"' in text for text in texts(history)) == 1
    assert '"Keep it short"' in (await agent.segment([*history, user("Keep it short")])).text
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_a_new_question_starts_a_new_task(agent):
    history = await agent.run([*await agent.run(ASK), user("And the year before?")])
    assert [item["step"] for item in of_type(history, "task_continue_request")] == [2, 4, 2, 4]
    await agent.assert_finished_with_each_tool_run_once(12)


async def test_a_new_label_starts_a_new_task_whatever_the_wording(agent):
    await agent.run([*await agent.run(ASK, task="earlier"), user("Again")])
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_a_segment_sent_twice_counts_twice(agent):
    history = await agent.follow_up(ASK)
    await agent.segment(history)
    await agent.segment(history)
    assert (await agent.stats())["tool_runs"] == {"1": 1, "2": 1, "3": 2, "4": 2}


async def test_sizes_are_exact(agent):
    stream = await agent.segment(ASK, scenario="short", deltas=5000, result_bytes=100_000)
    assert sum(event.get("item_id") == "msg_answer" and "delta" in event for event in stream.events) == 5000
    assert [len(item["output"]) for item in of_type(stream.items, "function_call_output")] == [100_000] * 2


MANY = [100, pytest.param(1000, marks=[pytest.mark.soak, pytest.mark.timeout(600)])]


@pytest.mark.parametrize("count", MANY)
async def test_a_task_of_many_segments(agent, count):
    await agent.run(ASK, segments=count, steps=1)
    await agent.assert_finished_with_each_tool_run_once(count)


@pytest.mark.parametrize("count", MANY)
async def test_many_tasks_at_once(agent, count):
    await asyncio.gather(*(agent.run(ASK, task=str(number)) for number in range(count)))
    tasks = await (await agent.http.get("/simulator/tasks")).json()
    assert sum(task["finished"] and task["requests"] == 3 for task in tasks.values()) == count


async def test_a_plain_reply_can_be_continued_too(agent):
    output = (await (await agent.http.post(PATH, json=body(ASK) | {"stream": False})).json())["output"]
    await agent.run([*ASK, *output, go_on(output[-1])])
    await agent.assert_finished_with_each_tool_run_once(6)
