"""Agents that keep the history get only what is new."""

import asyncio

import openai
import pytest
from aiohttp import web

from tests.agents.conftest import GENIE_ID, only
from tests.support.sockets import Socket
from tests.support.wire import completed, delta, done, kinds, message, message_item, step, texts, user, with_cursors

KEEPING = only("durable", "genie")


def to_template(*questions):
    return [{"role": "user", "content": each} for each in questions]


@only("durable")
async def test_a_session_gets_each_message_once(kind, agent):
    kind.vendor.relay_to(agent)
    api, bodies, link = await kind.proxy(), [], {}
    for question in ("First?", "Second?"):
        turn_id = await api.start(question, **link)
        call = await agent.next_call()
        await call.end(message("Yes"))
        await (await api.resume(turn_id)).final()
        bodies, link = [*bodies, call.body], {"previous_response_id": turn_id}
    assert [body["input"] for body in bodies] == [to_template("First?"), to_template("Second?")]
    assert bodies[0]["session_id"] == bodies[1]["session_id"] and bodies[0]["id"] != bodies[1]["id"]


@only("genie")
async def test_a_genie_agent_that_is_still_busy_is_asked_again_and_the_caller_does_not_see_it(kind, agent):
    kind.url = agent.url
    api = await kind.proxy()
    asking = asyncio.create_task(api.post("/v1/responses", {"input": "Why?"}))
    (await agent.next_call()).refuse(409)
    await (await agent.next_call()).end(completed(message_item("Because"), conversation_id="c1"))
    first = await asking
    await api.start("And?", previous_response_id=first["id"])
    question = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "And?"}]}
    assert (await agent.next_call()).body == {"input": [question], "conversation_id": "c1"}


@KEEPING
async def test_an_app_that_replays_its_history_stays_in_the_agents_session(kind):
    api, chosen = await kind.proxy(), await kind.playing("echo")
    first = await api.post("/v1/responses", {"input": [user("First?")], **chosen})
    history = [user("First?"), *first["output"], user("Second?")]
    second = await api.post("/v1/responses", {"input": history, **chosen})
    assert "Second?" in texts(second["output"])[-1]
    assert second["longtask"]["history_edits"]["history_recognised"]["ids"] == [first["id"]]
    assert (await kind.simulator.task("task"))["user_messages"] == ["First?", "Second?"]


@KEEPING
async def test_results_for_the_agents_own_calls_get_its_answer_and_keep_its_session(kind):
    api, chosen = await kind.proxy(tool_items="calls"), await kind.playing()
    first = await api.post("/v1/responses", {"input": "First?", **chosen})
    mine = [item | {"output": "Unknown tool"} for item in first["output"] if item["type"] == "function_call_output"]
    echo = await api.post("/v1/responses", {"input": mine, "previous_response_id": first["id"], **chosen})
    assert mine and echo["longtask"]["answer"] == first["longtask"]["answer"]
    await api.post("/v1/responses", {"input": "Second?", "previous_response_id": echo["id"], **chosen})
    assert (await kind.simulator.task("task"))["user_messages"] == ["First?", "Second?"]


@KEEPING
async def test_a_history_that_is_not_recognised_goes_whole(kind):
    api = await kind.proxy()
    history = [user("First?"), {"role": "assistant", "content": "Elsewhere"}, user("Second?")]
    body = {"input": history, **await kind.playing("echo")}
    assert (await api.post("/v1/responses", body))["status"] == "completed"
    as_one = "The conversation so far:\n\nuser: First?\n\nassistant: Elsewhere\n\nThe new message:\n\nSecond?"
    expected = [as_one] if kind.name == "genie" else ["First?", "Second?"]
    assert (await kind.simulator.task("task"))["user_messages"] == expected


@KEEPING
async def test_what_the_agent_cannot_take_is_on_the_record(kind):
    api = await kind.proxy()
    response = await api.post("/v1/responses", {"input": "Why?", "instructions": "Be brief", **await kind.playing()})
    assert response["longtask"]["history_edits"]["not_taken"]["ids"] == ["instructions"]


async def test_input_that_was_only_stored_is_sent_once_and_without_the_answer_before_it(start_proxy, agent, stack):
    socket = await Socket.open(stack, await start_proxy(agent, agent="durable"))
    await socket.create("First?")
    await (await agent.next_call()).end(*with_cursors([message("Yes"), {"type": "run.completed"}]))
    (await agent.next_call()).respond(web.json_response({"status": "completed", "output": None}))
    for note in ("A note", "Another"):
        await socket.create(note, generate=False, previous_response_id=(await socket.final())["id"])
    await socket.create("Second?", previous_response_id=(await socket.final())["id"])
    assert (await agent.next_call()).body["input"] == to_template("A note", "Another", "Second?")
    assert {call.headers["X-Routing-Key"] for call in agent.calls} == {agent.calls[0].body["session_id"]}


async def test_a_conversation_of_one_genie_agent_is_not_sent_to_another(start_proxy, agent):
    api = await start_proxy(agent, agent="genie")
    stream = await api.resume(await api.start(model="sales"))
    await (await agent.next_call()).end(completed(message_item("Because"), conversation_id="c1"))
    await stream.final()
    body = {"model": "costs", "input": "And?", "previous_response_id": stream.id, "background": True}
    await api.post("/v1/responses", body)
    sent = (await agent.next_call()).body
    assert "conversation_id" not in sent and "assistant: Because" in texts(sent["input"])[0]


async def test_hidden_calls_are_not_taken_again_from_the_runs_output(start_proxy, agent):
    api = await start_proxy(agent, agent="durable", tools_in_stream=False)
    conversation = (await api.post("/v1/conversations", {}))["id"]
    stream = await api.resume(await api.start(conversation=conversation))
    await (await agent.next_call()).end(*with_cursors([*step(), {"type": "run.completed"}]))
    output = [*(event["item"] for event in step()), message_item("Done")]
    (await agent.next_call()).respond(web.json_response({"status": "completed", "output": output}))
    await stream.final()
    items = (await api.get(f"/v1/conversations/{conversation}/items?order=asc"))["data"]
    assert kinds(items) == ["user", "function_call", "function_call_output", "assistant"]


@only("durable")
@pytest.mark.parametrize(
    ("returned", "added"),
    [
        ({"answer": "It is 42."}, ["It is 42."]),
        ({"messages": [{"role": "assistant", "content": "It is 42."}]}, ["It is 42."]),
        ("Looking\n it up. ", []),
        ({"status": "ok"}, []),
    ],
    ids=["text", "message", "the same", "no text"],
)
async def test_an_answer_that_is_only_returned_follows_what_was_emitted(kind, agent, returned, added):
    kind.vendor.relay_to(agent)
    api = await kind.proxy()
    stream = await api.resume(await api.start())
    await (await agent.next_call()).end(message("Looking it up."), {"return": returned})
    assert texts((await stream.final())["output"]) == ["Looking it up.", *added]


@only("genie")
async def test_genie_gets_enable_viz_and_its_system_message_is_the_failures_cause(kind, agent):
    kind.url = agent.url
    api = await kind.proxy()
    turn = await api.post("/v1/responses", {"input": "Why?", "background": True, "enable_viz": True})
    call = await agent.next_call()
    assert call.body["enable_viz"] is True
    await call.end(completed(message_item("No warehouse") | {"role": "system"}, conversation_id="c1"))
    failure = (await (await api.resume(turn["id"])).final())["longtask"]["failure"]
    assert (failure["code"], failure["detail"]) == ("agent_error", "No warehouse")


@only("genie")
async def test_a_workspace_without_genies_api_is_told_how_to_turn_it_on(kind, agent):
    kind.url = agent.url
    api = await kind.proxy()
    stream = await api.resume(await api.start())
    (await agent.next_call()).respond(web.json_response({"error_code": "FEATURE_DISABLED"}, status=404))
    assert "Previews" in (await stream.final())["longtask"]["failure"]["detail"]


@only("genie")
@pytest.mark.parametrize("stream", [False, True])
async def test_the_parts_of_a_genie_report_are_paragraphs(kind, agent, stack, stream):
    kind.url = agent.url
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=(await kind.proxy()).url, api_key="a"))
    asking = asyncio.create_task(client.chat.completions.create(model="m", messages=[user("Why?")], stream=stream))
    parts = [{"type": "output_text", "text": text} for text in ("Sales:", "| a |\n", "They fell.\n\n", "Ask again.")]
    report = message_item("") | {"content": parts}
    await (await agent.next_call()).end(done(report), completed(report, conversation_id="c1"))
    reply = await asking
    said = [each.choices[0].delta async for each in reply] if stream else [reply.choices[0].message]
    assert "".join(each.content or "" for each in said) == "Sales:\n\n| a |\n\nThey fell.\n\nAsk again."


@only("genie")
async def test_a_conversation_that_genie_has_forgotten_goes_on_in_a_new_one(kind):
    api = await kind.proxy()
    await kind.playing("echo")
    last = await api.post("/v1/responses", {"input": "First?"})
    await kind.simulator.call("DELETE", f"/simulator/genie/{GENIE_ID}")
    second = await api.post("/v1/responses", {"input": "Second?", "previous_response_id": last["id"]})
    assert second["status"] == "completed" and second["longtask"]["history_edits"]["session_lost"]["count"] == 1
    await api.post("/v1/responses", {"input": "Third?", "previous_response_id": second["id"]})
    *_, told, third = (await kind.simulator.task("task"))["user_messages"]
    assert "user: First?" in told and told.endswith("Second?") and third == "Third?"


@only("durable")
async def test_a_message_that_is_held_back_outlasts_a_second_approval_and_a_hand_over(kind, agent):
    kind.vendor.relay_to(agent)
    api, last, given = await kind.proxy(approvals="client"), {}, "Tidy up"
    for number, said in enumerate([[user("And report")], []]):
        turn_id = await api.start(given, **last)
        await (await agent.next_call()).end({"type": "interrupt", "id": f"i{number}", "value": "Drop it?"})
        [asked] = (await (await api.resume(turn_id)).final())["longtask"]["pending"]
        answer = {"type": "mcp_approval_response", "approval_request_id": asked["id"], "approve": True}
        last, given = {"previous_response_id": turn_id}, [answer, *said]
    turn_id = await api.start(given, **last)
    await (await agent.next_call()).end(message("Dropped", "m1"))
    call = await agent.next_call()
    assert [each.body["input"] for each in agent.calls[1:]] == [
        *[{"messages": [], "resume": True}] * 2,
        to_template("And report"),
    ]
    stream = await api.resume(turn_id)
    await call.send(delta("The ", "m2"))
    while (await stream.until("response.output_text.delta"))["delta"] != "The ":
        pass
    await api.shut_down()
    again = await (await kind.proxy()).resume(turn_id)
    await call.end(message("The report", "m2"))
    assert texts((await again.final())["output"]) == ["Dropped", "The report"] and len(agent.calls) == 4
