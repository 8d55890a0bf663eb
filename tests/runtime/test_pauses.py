import asyncio
import time

import pytest

from tests.support import wire
from tests.support.wire import approval, checkpoint, said

YES = {"type": "mcp_approval_response", "id": "ap1", "approval_request_id": "ap1", "approve": True}


@pytest.fixture
def held(begin):
    async def start(*events, **settings):
        api, stream, call = await begin(approvals="hold", question_tools=["ask"], **settings)
        await call.finish(*events or [approval()])
        await stream.until("waiting")
        await call.closed_by_proxy()
        return api, stream

    return start


async def test_with_client_the_response_completes_and_the_app_answers(agent, begin):
    api, stream, call = await begin(approvals="client")
    await call.finish(approval(), checkpoint())
    response = await stream.final()
    assert (response["status"], response["output"], len(agent.calls)) == ("completed", [approval()["item"]], 1)
    assert (await api.answer(stream.id, "ap1", approve=True, expect=409))["error_code"] == "turn_not_waiting"
    await api.start([YES], previous_response_id=stream.id)
    assert (await agent.next_call()).history[1:] == [approval()["item"], YES]


async def test_two_answers_at_the_same_moment_give_one_follow_up(agent, held):
    api, stream = await held(approval(), wire.call("q1", "ask"))
    waiting = await api.turn(stream.id)
    assert (waiting["status"], waiting["longtask"]["waiting_for"]) == ("in_progress", "answers")
    assert [(each["id"], each["kind"]) for each in waiting["longtask"]["pending"]] == [
        ("ap1", "approval"),
        ("q1", "question"),
    ]
    last = api.using(X_Answered_By="second tab")
    answers = [last.answer(stream.id, "ap1", approve=True), last.answer(stream.id, "q1", text="Lisbon")]
    await asyncio.gather(*answers, last.answer(stream.id, "ap1", approve=True))
    resumed = await agent.next_call()
    assert resumed.history[-2:] == [YES, wire.result("q1", "Lisbon")["item"]]
    assert resumed.headers["X-Answered-By"] == "second tab"
    await resumed.finish(wire.result("ap1", "sent"), checkpoint())
    follow_up = await agent.next_call()
    assert YES not in follow_up.history
    await follow_up.finish(*said("Done"))
    status = (await stream.final())["longtask"]
    assert (status["pending"], status["never_returned"], len(agent.calls)) == ([], [], 3)
    assert [each["event"] for each in wire.notices(stream.events)][:4] == ["waiting", "answered", "answered", "resumed"]
    await api.answer(stream.id, "ap1", approve=True)
    assert (await api.answer(stream.id, "ap1", approve=False, expect=409))["error_code"] == "already_answered"


async def test_wrong_answers_and_steers_leave_a_waiting_turn_as_it_is(held):
    api, stream = await held()
    before = await api.turn(stream.id)
    await api.answer(stream.id, "ap1", text="yes", expect=400)
    await api.answer(stream.id, "ap1", approve="yes", expect=400)
    await api.answer(stream.id, "other", approve=True, expect=404)
    assert (await api.steer(stream.id, "Hi", expect=409))["error_code"] == "turn_waiting"
    assert await api.turn(stream.id) == before


async def test_asking_comes_before_a_checkpoint_which_is_answered_on_resume(agent, held):
    api, stream = await held(approval(), checkpoint())
    await api.answer(stream.id, "ap1", approve=True)
    assert wire.kinds((await agent.next_call()).history)[2:] == [
        "mcp_approval_response",
        "task_continue_request",
        "task_continue_response",
    ]


async def test_waiting_counts_toward_no_clock_and_no_retention(agent, held):
    api, stream = await held(
        abandon_after=1, max_duration=2, stall_after=1, store={"keep_events": 0.1, "keep_turns": 0.1}
    )
    stream.leave()
    # A turn that begins later and runs out its max_duration shows that the time has passed.
    await api.start()
    await (await agent.next_call()).closed_by_proxy()
    again = await api.resume(stream.id)
    await api.answer(stream.id, "ap1", approve=False)
    await (await agent.next_call()).finish(*said("Fine"))
    assert (await again.final())["status"] == "completed" and not wire.notices(again.events, "stalled")


async def test_a_turn_resumed_with_no_reader_gets_a_whole_abandon_after(agent, held):
    api, stream = await held(abandon_after=1.5)
    stream.leave()
    # A turn that is left later and then cancelled shows that the time has passed.
    opening = asyncio.create_task(api.stream())
    later = await agent.next_call()
    await later.send()
    (await opening).leave()
    await later.closed_by_proxy()
    answered_at = time.time()
    await api.answer(stream.id, "ap1", approve=False)
    await (await agent.next_call()).closed_by_proxy()
    status = (await (await api.resume(stream.id)).final())["longtask"]
    assert "abandon_after" in status["failure"]["detail"] and status["ended_at"] - answered_at >= 1.5


@pytest.mark.parametrize(("status", "waiting_for"), [(503, "agent"), (403, "credential")])
async def test_a_refused_resume_keeps_its_answers_and_is_tried_again(agent, held, status, waiting_for):
    api, stream = await held(retry_for=0)
    await api.answer(stream.id, "ap1", approve=True)
    refused = await agent.next_call()
    refused.refuse(status)
    again = await agent.next_call()
    waiting = (await api.turn(stream.id))["longtask"]
    assert (waiting["waiting_for"], waiting["pending"][0]["answer"]) == (waiting_for, {"approve": True})
    await again.finish(wire.result("ap1"), *said("Done"))
    assert again.data == refused.data and (await stream.final())["status"] == "completed"
    assert len(wire.notices(stream.events, "resumed")) == 1


async def test_stop_ends_a_waiting_turn_and_the_agent_learns_that_an_approved_tool_did_not_run(agent, held):
    api, stream = await held(approval(), approval("ap2"))
    await api.answer(stream.id, "ap1", approve=True)
    assert await api.stop(stream.id) == await stream.final()
    await api.answer(stream.id, "ap2", approve=True, expect=409)
    await api.post(f"/v1/responses/{stream.id}/continue", {"background": True})
    _, _, _, granted, unanswered, _ = (await agent.next_call()).history
    assert granted["call_id"] == "ap1" and "approved" in granted["output"] and "did not run" in granted["output"]
    assert (unanswered["approval_request_id"], unanswered["approve"]) == ("ap2", False)
    status = (await api.turn(stream.id))["longtask"]
    assert (status["never_returned"], status["history_edits"]["approval_not_run"]["ids"]) == ([], ["ap1"])


async def test_an_approval_that_a_broken_segment_carried_is_not_granted_again(agent, held):
    api, stream = await held()
    await api.answer(stream.id, "ap1", approve=True)
    (await agent.next_call()).cut()
    assert (await stream.final())["longtask"]["never_returned"] == ["ap1"]
    await api.post(f"/v1/responses/{stream.id}/resend", {"background": True})
    history = (await agent.next_call()).history
    assert wire.kinds(history) == ["user", "mcp_approval_request", "function_call_output", "user"]
    assert "unknown" in history[2]["output"]


async def test_a_held_request_with_a_clashing_id_is_answered_under_the_agents_own(agent, held):
    api, stream = await held(wire.message("May I?", "ap1"), approval())
    shown = (await api.turn(stream.id))["longtask"]["pending"][0]["id"]
    await api.answer(stream.id, shown, approve=True)
    resumed = await agent.next_call()
    await resumed.finish(wire.result("ap1"))
    assert shown != "ap1" and resumed.history[-1] == YES and (await stream.final())["output"][-1]["call_id"] == shown
