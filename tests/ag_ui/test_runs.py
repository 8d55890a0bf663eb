"""One run, or one and its sequel."""

import pytest

from tests.support import wire
from tests.support.ag_ui import APPROVED, Thread, message, resume
from tests.support.ports import free_port

TOOLS = [{"name": "pick_color", "description": "Asks the page"}]


def interrupt_of(run):
    (interrupt,) = run.last["outcome"]["interrupts"]
    return interrupt


async def test_a_long_task_with_sub_agents(start_proxy, simulator):
    thread = Thread(await start_proxy(simulator))
    run = await thread.run("A long task")
    last = await run.end()
    assert last["outcome"] == {"type": "success"} and run.texts[-1].startswith(last["result"] + "\n\n- [")
    assert (last["threadId"], last["runId"]) == (thread.id, run.body["runId"])
    calls = [each["toolCallId"] for each in run.of("TOOL_CALL_START")]
    assert calls == [each["toolCallId"] for each in run.of("TOOL_CALL_RESULT")] and len(set(calls)) > 3
    started = run.of("SUBAGENT_STARTED")
    assert started and all(each["parentToolCallId"] in calls for each in started) and "<name>" not in str(run.texts)
    speakers = {each.get("subagentRunId") for each in run.of("TEXT_MESSAGE_CONTENT")}
    assert speakers == {None, *(each["subagentRunId"] for each in started)}
    names = [each["name"] for each in run.of("CUSTOM")]
    assert names == ["longtask.turn", "longtask.continued", "longtask.continued"]
    assert run.of("CUSTOM")[0]["value"]["response_id"] == run.id


async def test_a_marker_in_pieces_and_text_that_only_begins_like_one(thread, play):
    marker = [wire.delta("<na", "a"), wire.delta("me>sql</name>", "a"), wire.message("<name>sql</name>", "a")]
    run = await play(thread, "Why?", *wire.step(), *marker, *wire.said("<name>Ann", "b"), wire.delta("<b>", "c"))
    assert [each["name"] for each in run.of("SUBAGENT_STARTED")] == ["sql"] and run.texts[:2] == ["<name>Ann", "<b>"]


async def test_messages_side_by_side_thoughts_and_tools_that_hold_their_result(thread, play):
    thoughts = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "Hm."}]}
    search = {"type": "mcp_call", "id": "s1", "server_label": "web", "name": "find", "arguments": "{}", "output": "7"}
    both = [wire.delta("One", "a"), wire.delta("Two", "b"), wire.message("Two", "b"), wire.delta(" more", "a")]
    run = await play(thread, "Why?", wire.done(thoughts), wire.done(search), *both, wire.message("One more", "a"))
    assert run.texts == ["One more", "Two"] and run.of("REASONING_MESSAGE_CONTENT")[0]["delta"] == "Hm."
    assert (run.of("TOOL_CALL_START")[0]["toolCallName"], run.of("TOOL_CALL_RESULT")[0]["content"]) == ("find", "7")


async def test_a_clients_own_tool(thread, play):
    first = await play(thread, "Why?", *wire.step(), wire.call("c2", "pick_color"), tools=TOOLS)
    (call_id,) = first.last["outcome"]["pendingToolCallIds"]
    assert first.call.body["tools"][0]["name"] == "pick_color" and "result" not in first.last
    thread.messages.append(message("teal", "tool", toolCallId=call_id))
    second = await play(thread, None, *wire.said("Teal."), tools=TOOLS)
    assert [(each.get("call_id"), each.get("output")) for each in second.call.history[1:]] == [
        ("c1", None),
        ("c1", "42"),
        ("c2", None),
        ("c2", "teal"),
    ]
    assert await thread.refusal(400, tools=TOOLS) == "invalid_request"


async def test_stop_leaves_the_client_no_tool_to_run(thread, begin):
    run, call = await begin(thread, "Why?", tools=TOOLS)
    await call.send(*wire.step(), wire.message("<name>sql</name>"), wire.call("c2", "pick_color"), wire.delta("H", "b"))
    await run.until("TEXT_MESSAGE_CONTENT")
    await thread.api.stop(run.id)
    last = await run.end()
    assert last["outcome"] == {"type": "cancelled"} and "result" not in last and run.of("SUBAGENT_ERROR")
    assert [each["toolCallName"] for each in run.of("TOOL_CALL_START")] == ["run_sql"]


async def test_a_failure_is_an_event_also_before_the_agent_was_reached(thread, play, start_proxy, tmp_path):
    run = await play(thread, "Why?", wire.delta("Half"), {"type": "error", "code": "BROKEN", "message": "no"})
    failure = (await thread.api.turn(run.id))["longtask"]["failure"]
    assert (run.last["type"], run.last["code"], run.last["message"]) == ("RUN_ERROR", "agent_error", failure["message"])
    store = {"url": f"sqlite:///{tmp_path}/other.db"}
    unreachable = Thread(await start_proxy(f"http://127.0.0.1:{free_port()}", store=store, retry_for=0))
    assert (await (await unreachable.run("Why?")).end())["code"] == "agent_unreachable"


async def test_only_a_plain_grant_approves(thread, play):
    """The agent uses one id for all of its requests."""
    others = [{"approved": 1}, {"approved": "true"}, True, None, {"text": "yes"}, APPROVED | {"editedArgs": {}}]
    answers = [(APPROVED, "resolved"), *((each, "resolved") for each in others), (APPROVED, "cancelled")]
    for number, answer in enumerate([*answers, answers[0]]):
        asking = await play(thread, "Send it", wire.approval())
        interrupt = interrupt_of(asking)
        assert interrupt["toolCallId"] == asking.of("TOOL_CALL_START")[0]["toolCallId"] and "result" not in asking.last
        run = await play(thread, None, wire.result("ap1"), *wire.said("Done."), resume=resume(interrupt["id"], *answer))
        assert run.call.history[-1]["approve"] is (number in (0, len(answers)))
        assert not run.of("TOOL_CALL_START") and run.of("TOOL_CALL_RESULT")[-1]["toolCallId"] == interrupt["id"]


async def test_an_answer_counts_once_and_for_its_own_request_alone(thread, play, agent):
    granted = resume(interrupt_of(await play(thread, "Send it", wire.approval()))["id"])
    run = await play(thread, None, wire.result("ap1"), wire.approval(), resume=granted)
    assert await thread.refusal(404, resume=granted) == "pending_request_not_found"
    again = await Thread(thread.api, thread.id).run(**run.body)
    assert await again.end() == run.last and len(agent.calls) == 2
    assert await Thread(thread.api).refusal(404, resume=resume(interrupt_of(run)["id"])) == "pending_request_not_found"
    # A client whose run broke off still holds the old interrupt, and must answer it to send anything.
    history = (await play(thread, "Never mind", *wire.said("Fine."), resume=granted)).call.history
    assert [each["approve"] for each in history if "approve" in each] == [False]


@pytest.mark.parametrize(("payload", "sent"), [({"text": "Europe"}, "Europe"), (APPROVED, "The user declined")])
async def test_a_question(thread, play, payload, sent):
    interrupt = interrupt_of(await play(thread, "Why?", wire.call("q1", "ask_user", '{"question":"Where?"}')))
    assert interrupt["reason"] == "input_required" and "Where?" in interrupt["message"]
    run = await play(thread, None, *wire.said("So."), resume=resume(interrupt["id"], payload))
    assert run.call.history[-1]["call_id"] == "q1" and run.call.history[-1]["output"].startswith(sent)


async def test_a_reload_joins_the_run(thread, begin, agent):
    run, call = await begin(thread, "Why?")
    await call.send(*wire.step(), wire.delta("Half"))
    await run.until("TEXT_MESSAGE_CONTENT")
    run.leave()
    again = await thread.run(runId=run.body["runId"], context=[{"description": "The time", "value": "later"}])
    await call.finish(wire.message("Half and half"))
    await again.end()
    assert again.events[: len(run.events)] == run.events and again.texts == ["Half and half"] and len(agent.calls) == 1
    assert await thread.refusal(409, "Another", runId=run.body["runId"]) == "idempotency_conflict"


async def test_files_and_forwarded_keys(thread, play):
    image = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}
    document = {"type": "document", "source": {"type": "url", "value": "https://example.com/a.pdf"}}
    thread.messages.append(message([{"type": "text", "text": "Look"}, image, document]))
    run = await play(thread, None, *wire.said("Seen."), forwardedProps={"custom_inputs": {"a": 1}, "config": {}})
    assert run.call.history[0]["content"] == [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    ]
    assert run.call.body["custom_inputs"] == {"a": 1} and not {"config", "tools"} & set(run.call.body)


async def test_bad_input(thread, agent):
    audio = {"type": "audio", "source": {"type": "url", "value": "https://example.com/a.mp3"}}
    for fields in (
        {"threadId": ""},
        {"runId": "a\0"},
        {"runId": 7},
        {"messages": []},
        {"messages": "Why?"},
        {"messages": [message("Hello", "assistant")]},
        {"messages": [message("Why?", "robot")]},
        {"messages": [message([audio])]},
        {"tools": [{"name": 1}]},
        {"resume": [{"interruptId": "a", "status": "maybe"}]},
        {"resume": resume("a") + resume("a", None)},
        {"forwardedProps": {"store": False}},
        {"forwardedProps": {"longtask": {"approvals": "text"}}},
        {"forwardedProps": {"longtask": "hold"}},
    ):
        assert await thread.refusal(400, "Why?", **fields) == "invalid_request", fields
    broken = await thread.api.request("POST", thread.path, data=b"{")
    assert (broken.status, (await broken.json())["code"]) == (400, "invalid_json") and not agent.calls


async def test_an_unknown_model(start_proxy, agent):
    assert await Thread(await start_proxy(agent, match="sales")).refusal(404, "Why?") == "model_not_found"
