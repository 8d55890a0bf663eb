"""The simulator's scenarios, each from the question to its end."""

import pytest

from tests.support import wire
from tests.support.api import scenario


def assert_clean(task):
    assert task["refusals"] == [] and set(task["tool_runs"].values()) == {1} and task["finished"]


@pytest.mark.parametrize("history_key", ["input", "messages"])
async def test_three_segments_arrive_as_one_stream(start_simulator, start_proxy, history_key):
    simulator = await start_simulator(history_key=history_key)
    stream = await (await start_proxy(simulator, history_key=history_key)).stream(**scenario())
    response = await stream.final()
    assert (response["status"], response["longtask"]["segments"], response["longtask"]["steps"]) == ("completed", 3, 4)
    assert response["longtask"]["checkpoints"] == 2
    assert [(each["segment"], each["step"]) for each in wire.notices(stream.events, "continued")] == [(2, 2), (3, 4)]
    assert wire.texts(response["output"])[-1].endswith("_All figures are simulated._")
    assert_clean(await simulator.task("task"))


@pytest.mark.parametrize("action", ["continue", "resend"])
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("cut", "agent_connection_lost"),
        ("timeout", "agent_timeout"),
        ("error", "agent_error"),
        ("output_limit", "agent_output_limit_exceeded"),
    ],
)
async def test_a_broken_turn_is_picked_up_without_repeating_a_tool(simulator, start_proxy, name, code, action):
    api = await start_proxy(simulator)
    broken = await (await api.stream(**scenario(name))).final()
    assert broken["longtask"]["failure"]["code"] == code
    picked_up = await api.post(f"/v1/responses/{broken['id']}/{action}")
    assert (picked_up["status"], picked_up["previous_response_id"]) == ("completed", broken["id"])
    assert_clean(await simulator.task("task"))


@pytest.mark.parametrize("name", ["cut", "timeout"])
async def test_recover_gets_past_a_broken_segment(simulator, start_proxy, name):
    stream = await (await start_proxy(simulator, recover=1)).stream(**scenario(name))
    assert (await stream.final())["status"] == "completed"
    assert len(wire.notices(stream.events, "recovered")) == 1
    assert_clean(await simulator.task("task"))


async def test_a_rate_limited_follow_up_is_sent_again(simulator, start_proxy):
    stream = await (await start_proxy(simulator)).stream(**scenario("rate_limit"))
    assert (await stream.final())["longtask"]["segments"] == 2
    assert [each["attempt"] for each in wire.notices(stream.events, "retrying")] == [1, 2]
    assert_clean(await simulator.task("task"))


async def test_held_approvals_resume_the_same_turn(simulator, start_proxy):
    api = await start_proxy(simulator, approvals="hold")
    stream = await api.stream(**scenario("approval", approvals=2))
    first, second = (await stream.until("waiting"))["longtask"]["pending"]
    await api.answer(stream.id, first["id"], approve=True)
    await api.answer(stream.id, second["id"], approve=False)
    assert (await stream.final())["status"] == "completed"
    assert_clean(await simulator.task("task"))


async def test_a_held_question_takes_its_answer(simulator, start_proxy):
    api = await start_proxy(simulator, approvals="hold", question_tools=["ask_user"])
    stream = await api.stream(**scenario("question"))
    (question,) = (await stream.until("waiting"))["longtask"]["pending"]
    await api.answer(stream.id, question["id"], text="Only Lisbon")
    assert "Only Lisbon" in wire.texts((await stream.final())["output"])[-1]
    assert_clean(await simulator.task("task"))


@pytest.mark.parametrize(("hold", "at"), [("tool", "checkpoint"), ("step", "step"), ("end:3", "checkpoint")])
async def test_a_steer_reaches_the_agent(simulator, start_proxy, hold, at):
    api = await start_proxy(simulator)
    stream = await api.stream(**scenario(hold=hold))
    await simulator.wait("task", "holding")
    await api.steer(stream.id, "Leave out APAC", at=at)
    if at != "step":
        await simulator.release("task")
    response = await stream.final()
    assert [each["state"] for each in response["longtask"]["steering"]] == ["read"]
    assert 'You added: "Leave out APAC"' in wire.streamed_text(stream.events)
    assert_clean(await simulator.task("task"))


async def test_suggestions_stay_out_of_the_text(simulator, start_proxy):
    stream = await (await start_proxy(simulator, next_actions=True)).stream(**scenario("suggestions"))
    response = await stream.final()
    assert len(response["longtask"]["next_actions"]) == 3
    assert wire.streamed_text(stream.events).endswith("_All figures are simulated._")
    calls = [each["item"].get("name") for each in stream.events if each["type"] == "response.output_item.done"]
    assert "suggest_next_actions" in calls
    assert "next_actions" not in str(response["output"])


async def test_a_history_past_4_mib_is_trimmed_for_the_agent_alone(simulator, start_proxy):
    stream = await (await start_proxy(simulator)).stream(**scenario(segments=4, result_bytes=1_000_000))
    response = await stream.final()
    assert response["status"] == "completed" and wire.notices(stream.events, "trimmed")
    assert response["longtask"]["history_edits"]["trimmed"]["count"] > 0
    assert "[trimmed" not in str(response["output"])
    assert_clean(await simulator.task("task"))


@pytest.mark.parametrize("count", [30, pytest.param(1000, marks=[pytest.mark.soak, pytest.mark.timeout(600)])])
async def test_a_task_of_many_segments_runs_every_tool_once(simulator, start_proxy, count):
    api = await start_proxy(simulator, max_segments=count)
    response = await (await api.stream(**scenario(segments=count, steps=1, result_bytes=8))).final()
    task = await simulator.task("task")
    assert (response["status"], response["longtask"]["segments"], len(task["tool_runs"])) == ("completed", count, count)
    assert_clean(task)
