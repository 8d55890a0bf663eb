"""Agents that speak the Responses API more fully, or more loosely, than the Supervisor."""

import pytest

from tests.support import wire

COMPLETED = {"type": "response.completed", "response": {"status": "completed"}}
HOLD = {"approvals": "hold"}


@pytest.mark.parametrize(
    ("how", "settings", "code"),
    [
        ("cut", {}, "agent_connection_lost"),
        ("silence", {"idle_timeout": 0.5}, "agent_timeout"),
        ("silence", {"max_duration": 1}, "turn_limit_reached"),
        ("shutdown", {}, "proxy_interrupted"),
    ],
)
async def test_a_break_while_a_tool_runs_between_two_lifecycles_is_a_failure(begin, how, settings, code):
    api, stream, call = await begin(**settings)
    await call.send(wire.call(), COMPLETED)
    await stream.until("response.mcp_call.in_progress")
    if how == "cut":
        call.cut()
    elif how == "shutdown":
        await api.shut_down()
    assert (await stream.final())["longtask"]["failure"]["code"] == code


async def test_a_lifecycle_that_ends_cleanly_with_the_clients_call_is_complete(begin):
    _, stream, call = await begin({"tools": [{"type": "function", "name": "run_sql"}]})
    await call.end(wire.call(), COMPLETED)
    assert (await stream.final())["status"] == "completed"


@pytest.mark.parametrize(
    ("events", "code"),
    [
        ([*wire.said("One"), COMPLETED, wire.delta("Half", "m2")], "agent_connection_lost"),
        ([wire.delta("Half"), COMPLETED | {"response": {"status": "failed", "error": "boom"}}], "agent_error"),
    ],
)
async def test_half_a_message_beside_response_completed_is_no_answer(begin, events, code):
    _, stream, call = await begin()
    await call.end(*events)
    assert (await stream.final())["longtask"]["failure"]["code"] == code


async def test_an_mcp_call_is_its_approvals_result(begin, agent):
    api, stream, call = await begin({"longtask": HOLD})
    await call.finish(wire.approval())
    await stream.until("waiting")
    await api.answer(stream.id, "ap1", approve=True)
    ran = {"type": "mcp_call", "id": "mcp1", "approval_request_id": "ap1", "name": "send", "output": "sent"}
    await (await agent.next_call()).finish(wire.done(ran), wire.message("Sent"))
    assert (await stream.final())["longtask"]["never_returned"] == []
    await api.start("Next", previous_response_id=stream.id)
    kinds = ["user", "mcp_approval_request", "mcp_approval_response", "mcp_call", "assistant", "user"]
    assert wire.kinds((await agent.next_call()).history) == kinds


async def test_a_message_that_begins_with_held_white_space_keeps_its_place_on_a_bare_stream(begin, agent):
    api, stream, call = await begin({"longtask": HOLD | {"events": "bare", "next_actions": True}})
    await call.finish(wire.delta("\n\n"), *wire.step(), wire.approval())
    await stream.until("waiting")
    await api.answer(stream.id, "ap1", approve=False)
    await (await agent.next_call()).finish(*wire.said("Not sent", "m2"))
    kinds = ["assistant", "mcp_call", "mcp_approval_request", "assistant"]
    assert wire.kinds((await stream.final(full=False))["output"]) == kinds


async def test_reasoning_that_is_listed_again_under_another_id_is_shown_once(begin):
    _, stream, call = await begin()
    thought = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "Hm"}]}
    listed = COMPLETED | {"response": {"output": [thought | {"id": "r2"}]}}
    await call.finish(wire.done(thought), wire.message("Done"), listed)
    assert wire.kinds((await stream.final())["output"]) == ["reasoning", "assistant"]


async def test_a_part_without_a_type_is_text(begin):
    _, stream, call = await begin()
    await call.finish(wire.done(wire.message_item("") | {"content": {"text": "Hi"}}))
    assert (await stream.final())["output"][0]["content"] == [{"type": "output_text", "text": "Hi", "annotations": []}]
