"""What a client with no options is shown, and what the agent gets when that comes back."""

import asyncio
import json

import pytest

from tests.runtime.talk import assistant, new_conversation, talk
from tests.support import wire
from tests.support.wire import said, step, user

WORK = [*said("Let me look.", "m0"), *step(), wire.message("<name>genie</name>", "h"), *said("Fell.")]
OWN_ITEMS = [user("Why?"), *(event["item"] for event in WORK if "item" in event)]
DATABRICKS = "/serving-endpoints/responses"
AS_JSON = {"text": {"format": {"type": "json_object"}}}
RUN_SQL = [{"type": "function", "name": "run_sql"}]
MINE = wire.result(output="Unknown tool")["item"]


@pytest.fixture
async def api(agent, start_proxy):
    return (await start_proxy(agent)).using("ann")


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("/v1/responses", {}, "mcp_call"),
        ("/v1/responses", {"longtask": {"tool_items": "calls"}}, "function_call"),
        (DATABRICKS, {}, "function_call"),
        (DATABRICKS, {"tools": []}, "mcp_call"),
        ("/invocations", {}, "function_call"),
    ],
)
async def test_the_start_decides_the_form_for_every_reader(api, agent, path, body, kind):
    turn = await talk(api, agent, [user("Why?")], *WORK, path=path, **body)
    assert (turn.output[1]["type"], "<name>" in json.dumps(turn.output)) == (kind, kind == "function_call")
    assert await api.turn(turn.id) == turn.response and "made_up" not in json.dumps(turn.events)
    assert await (await api.resume(turn.id, 5)).rest() == turn.events[6:]


def without(*keys):
    return lambda output: [{key: value for key, value in item.items() if key not in keys} for item in output]


def as_text(output):
    return [assistant("".join(wire.texts(output)))]


def without_results(output):
    return [item for item in output if item["type"] != "function_call_output"]


@pytest.mark.parametrize("keep", [list, without("call_id", "output"), as_text, without_results])
@pytest.mark.parametrize("body", [{}, AS_JSON, {"path": DATABRICKS}])
async def test_the_agent_gets_its_own_items_back_whatever_the_client_kept(api, agent, body, keep):
    if "path" in body and keep not in (list, as_text, without_results):
        keep = without("status", "phase")
    history = [user("Why?")]
    history += [*keep((await talk(api, agent, history, *WORK, **body)).output), user("And?")]
    history += [*keep((await talk(api, agent, history, *said("So.", "m2"), **body)).output), user("Then?")]
    turn = await talk(api, agent, history, *said("Thus."), **body)
    assert turn.history == [*OWN_ITEMS, user("And?"), wire.message_item("So.", "m2"), user("Then?")]


async def test_a_history_that_is_not_stored_reaches_the_agent_as_calls(api, agent):
    first = await talk(api, agent, "Why?", *WORK, store=False)
    turn = await talk(api, agent, [user("Why?"), *first.output, user("And?")], *said("So."), store=False)
    assert turn.history[2:4] == OWN_ITEMS[2:4]


@pytest.mark.parametrize("way", ["replay", "previous_response_id", "conversation"])
async def test_results_for_the_agents_own_calls_get_the_answer_and_start_no_work(api, agent, way):
    body = {"conversation": await new_conversation(api)} if way == "conversation" else {}
    first = await talk(api, agent, "Why?", *WORK, path=DATABRICKS, **body)
    history = [user("Why?"), *without_results(first.output), MINE] if way == "replay" else [MINE]
    if way == "previous_response_id":
        body = {way: first.id}
    echo = await (await api.stream(history, DATABRICKS, **body)).final()
    assert (wire.texts(echo["output"]), echo["longtask"]["answer"], len(agent.calls)) == (["Fell."], "Fell.", 1)
    assert await api.turn(echo["id"]) == echo

    history = [*history, *echo["output"]] if way == "replay" else []
    if way == "previous_response_id":
        body = {way: echo["id"]}
    turn = await talk(api, agent, [*history, user("And?")], *said("So."), path=DATABRICKS, **body)
    assert turn.history == [*OWN_ITEMS, user("And?")]


@pytest.mark.parametrize("keep", [list, without_results])
@pytest.mark.parametrize("store", [False, True], ids=["unstored", "ambiguous"])
async def test_so_they_do_when_no_stored_turn_is_found(api, agent, keep, store):
    for _ in range(2):
        first = await talk(api, agent, "Why?", *WORK, path=DATABRICKS, store=store)
    stream = await api.stream([user("Why?"), *keep(first.output), MINE], DATABRICKS, store=store)
    status = (await stream.final())["longtask"]
    assert (wire.streamed_text(stream.events), status["answer"], len(agent.calls)) == ("Fell.", "Fell.", 2)
    assert status["history_edits"]["needless_result_dropped"]["ids"] == ["c1"]


@pytest.mark.parametrize("form", ["calls", "hosted"])
async def test_and_when_the_app_declares_a_tool_of_that_name_and_drops_the_agents_result(api, agent, form):
    body = {"store": False, "tools": RUN_SQL, "longtask": {"tool_items": form}}
    first = await talk(api, agent, "Why?", *WORK, **body)
    history = [user("Why?"), *without("output")(without_results(first.output)), MINE]
    echo = await (await api.stream(history, **body)).final()
    assert (wire.texts(echo["output"]), echo["longtask"]["answer"], len(agent.calls)) == (["Fell."], "Fell.", 1)


@pytest.mark.parametrize(
    ("events", "body"),
    [
        ([*said("Let me look."), wire.call()], {}),
        ([wire.call(), *said("One moment.")], {"tools": RUN_SQL, "longtask": {"tool_items": "calls"}}),
        ([wire.call(), *said("One moment.")], {"tools": RUN_SQL}),
        ([wire.call(), *said("Which?")], {"longtask": {"question_tools": ["run_sql"], "approvals": "client"}}),
    ],
)
async def test_a_result_that_an_unstored_turn_may_wait_for_reaches_the_agent(api, agent, events, body):
    first = await talk(api, agent, "Why?", *events, path=DATABRICKS, store=False, **body)
    turn = await talk(api, agent, [user("Why?"), *first.output, MINE], *said("So."), store=False, **body)
    assert turn.history[-1] == MINE


@pytest.mark.parametrize("store", [True, False])
async def test_a_result_after_stop_gets_the_stop(api, agent, store):
    first = await talk(api, agent, "Why?", wire.call(), path=DATABRICKS, stop=True, store=store)
    reply = await api.post(DATABRICKS, {"input": [user("Why?"), *first.output, MINE], "store": store}, expect=400)
    assert (reply["longtask"]["failure"]["code"], len(agent.calls)) == ("cancelled", 1)


async def test_a_result_while_an_approval_is_open_gets_the_request_again(api, agent):
    first = await talk(api, agent, "Why?", *step(), wire.approval(), path=DATABRICKS)
    echo = await api.post(DATABRICKS, {"input": [MINE], "previous_response_id": first.id})
    assert echo["longtask"]["pending"] == first.response["longtask"]["pending"]
    turn = await talk(api, agent, "approve", *said("Sent."), previous_response_id=echo["id"])
    assert turn.history[-1]["approve"] is True
    await api.post(DATABRICKS, {"input": "approve", "previous_response_id": first.id}, expect=409)


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        ({}, {"type": "mcp_approval_response", "approval_request_id": "ap1", "approve": True}),
        ({}, user("approve")),
        ({"tools": []}, user("approve")),
    ],
)
async def test_an_approval_is_asked_both_ways_and_answered_once_in_either(api, agent, body, reply):
    first = await talk(api, agent, "Send it", wire.approval(), **body)
    assert wire.kinds(first.output) == ["mcp_approval_request", "assistant"][len(body) :]
    assert ([each["id"] for each in first.response["longtask"]["pending"]], "`approve`" in first.text) == (
        ["ap1"],
        True,
    )
    assert first.response["longtask"]["answer"] is None

    history = [user("Send it"), *first.output, reply]
    turn = await talk(api, agent, history, wire.result("ap1", "sent"), *said("Sent."), **body)
    grant = {"type": "mcp_approval_response", "id": "ap1", "approval_request_id": "ap1", "approve": True}
    assert turn.history[1:] == [wire.approval()["item"], grant]
    assert [turn.output[0][key] for key in ("name", "approval_request_id", "output")] == ["send", "ap1", "sent"]
    assert (await api.post("/v1/responses", {"input": history, **body}))["id"] == turn.id

    last = await talk(api, agent, [*history, *turn.output, user("And?")], *said("No more."), **body)
    assert wire.kinds(last.history)[1:] == ["mcp_approval_request", "function_call_output", "assistant", "user"]


async def test_chat_with_a_json_format_has_only_the_document(api, agent):
    body = {"messages": [user("Why?")], "response_format": {"type": "json_object"}}
    reply = asyncio.create_task(api.post("/v1/chat/completions", body))
    await (await agent.next_call()).finish(*WORK, *said('{"total": 7}', "m2"))
    assert (await reply)["choices"][0]["message"]["content"] == '{"total": 7}'


@pytest.mark.parametrize(
    ("ending", "body", "phases"),
    [
        (said("{}", "m2"), AS_JSON, ["final_answer"]),
        ([wire.approval()], {}, [None, "final_answer"]),
        ([{"error": "broke"}], {}, [None, "final_answer"]),
    ],
)
async def test_a_message_begins_with_its_phase_where_that_is_known(api, agent, ending, body, phases):
    turn = await talk(api, agent, "Why?", *said("Let me look.", "m0"), *step(), *ending, **body)
    for name in ("added", "done"):
        items = [event["item"] for event in turn.events if event["type"] == f"response.output_item.{name}"]
        assert [item.get("phase") for item in items if item["type"] == "message"] == phases


async def test_stop_after_the_headers_leaves_only_its_sentence(agent, start_proxy):
    api = await start_proxy(agent, server={"heartbeat": 0.05}, failure_text=False)
    reply = await api.request("POST", "/v1/responses", {"input": "Why?"})
    await (await agent.next_call()).send(*said("Half"))
    turn_id = reply.headers["X-Longtask-Response-Id"]
    await (await api.resume(turn_id)).until("response.output_item.done")
    stopped = await api.stop(turn_id)
    late, sentence = await reply.json(), stopped["longtask"]["failure"]["message"]
    assert (wire.texts(late["output"]), late["error"]) == (
        [sentence],
        {"type": "server_error", "code": "cancelled", "message": sentence},
    )
    assert wire.texts((await api.turn(turn_id))["output"]) == ["Half"]
