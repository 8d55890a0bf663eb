"""Whatever a real agent sends, the client gets it whole, and the agent gets back a history that it accepts."""

import asyncio

import pytest
from aiohttp import web
from openai.types.responses import Response

from proxy.protocol.model.calls import KINDS
from tests.protocol import sdk
from tests.runtime.talk import new_conversation, talk
from tests.support import wire
from tests.support.wire import added, completed, created, done, said, user


@pytest.fixture
async def api(agent, start_proxy):
    return await start_proxy(agent, tool_items="calls")


def function(item_id, call_id, name="f", arguments="{}"):
    return {"type": "function_call", "id": item_id, "call_id": call_id, "name": name, "arguments": arguments}


async def test_items_are_told_apart_by_index_when_their_ids_are_wrong(api, agent):
    calls = [added(function("x", "c1", "one"), output_index=0), added(function("y", "c2", "two"), output_index=1)]
    calls += [done(function("y", "c1", "one"), output_index=0), done(function("y", "c2", "two"), output_index=1)]
    turn = await talk(api, agent, "Why?", created(), *calls, completed())
    assert [(each.name, each.call_id) for each in sdk.read(turn.events).output] == [("one", "c1"), ("two", "c2")]

    deltas = [wire.delta(text, f"d{text}") | {"output_index": 0} for text in ("Up ", "4%.")]
    opened, closed = wire.message_item("", "a"), wire.message_item("Up 4%.", "b")
    told = [added(opened, output_index=0), *deltas, done(closed, output_index=0)]
    turn = await talk(api, agent, "Why?", created(), *told, completed(closed | {"id": "c"}))
    assert wire.texts(turn.output) == [turn.text] == [sdk.read(turn.events).output_text] == ["Up 4%."]


async def test_the_last_word_counts_unless_it_is_empty(api, agent):
    empty, real = function("f", "c", arguments=""), function("f", "c", arguments='{"q": 1}')
    call = [created(), added(empty, output_index=0), done(empty, output_index=0), completed(real)]
    bare_result = {"type": "function_call_output", "call_id": "c", "output": "12"}
    text = [wire.delta("Up 4%.", "m"), done({"type": "message", "id": "m"})]
    first = await talk(api, agent, "Why?", *call, bare_result, *text)
    second = await talk(api, agent, "And?", *said("So."), previous_response_id=first.id)
    for call, result, message in (first.output, second.history[1:-1]):
        assert (call["arguments"], result["call_id"], result["output"]) == ('{"q": 1}', "c", "12")
        assert wire.text_of(message) == "Up 4%."


async def test_the_agents_response_passes_through_and_its_usage_is_summed(begin, agent):
    api, stream, call = await begin({"model": "asked", "temperature": 0.2, "metadata": {"mine": "1"}, "top_p": 0.5})
    usage = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7, "cost": 0.25}
    await call.finish(*wire.step(), wire.checkpoint(), completed(usage=usage, model="early"))
    fields = {"service_tier": "flex", "acme": {"region": "eu"}, "top_p": 0.9, "tools": [{"type": "web_search"}]}
    owned = {"created_at": 1, "store": False, "previous_response_id": "resp_x", "longtask": 1}
    last = completed(usage=usage, model="served", temperature=None, metadata={"its": "2"}, **fields, **owned)
    await (await agent.next_call()).finish(*said("So."), last)
    response = await stream.final()
    assert response == await api.turn(stream.id) and Response.model_validate(response)
    assert response.items() >= (fields | {"temperature": 0.2, "metadata": {"mine": "1", "its": "2"}}).items()
    assert (response["model"], response["longtask"]["agent_model"]) == ("asked", "served")
    assert (response["usage"]["cost"], response["usage"]["total_tokens"]) == (0.5, 14)
    assert all(response[key] != value for key, value in owned.items())


async def test_usage_validates_however_little_the_agent_reports(api, agent):
    partial = {"input_tokens": 2, "output_tokens": 3, "input_tokens_details": None, "output_tokens_details": {}}
    for usage, total in ((None, 0), ({}, 0), ("none", 0), ({"input_tokens": None}, 0), (partial, 5)):
        turn = await talk(api, agent, "Why?", *said("So."), completed(usage=usage))
        assert Response.model_validate(turn.response).usage.total_tokens == total
        assert turn.response["longtask"]["agent_model"] is None


async def test_an_error_fails_the_turn_with_an_action_that_can_work(api, agent):
    def failed(code, message="no"):
        return {"type": "response.failed", "response": {"error": {"code": code, "message": message}}}

    for event, code, action in [
        (b'event: error\ndata: {"message":"boom"}\n\n', "agent_error", "resend"),
        ({"type": "error", "code": "context_length_exceeded", "message": "no"}, "request_too_large", None),
        (failed("context_length_exceeded"), "request_too_large", None),
        (failed("BAD_REQUEST", "prompt is too long: 210000 tokens > 200000 maximum"), "request_too_large", None),
        (failed("invalid_prompt"), "agent_request_rejected", None),
        (failed("image_too_large"), "agent_request_rejected", None),
        (failed("rate_limit_exceeded", "Request too large for this minute"), "agent_error", "resend"),
        ({"error_code": "INVALID_PARAMETER_VALUE", "message": "no"}, "agent_request_rejected", None),
        ({"error": {"type": "invalid_request_error", "code": "unknown_parameter"}}, "agent_request_rejected", None),
        ({"error": {"type": "invalid_request_error", "code": "model_not_found"}}, "agent_unavailable", None),
        ({"error_code": "PERMISSION_DENIED", "message": "no"}, "agent_access_denied", None),
        ({"object": "error", "type": "BadRequestError", "code": 400}, "agent_request_rejected", None),
        ({"object": "error", "message": "boom"}, "agent_error", "resend"),
        ({"error_code": "BAD_REQUEST", "message": "a tool raised"}, "agent_error", "resend"),
        (failed("server_error"), "agent_error", "resend"),
        ({"type": "error", "code": "context_length_exceeded", "error": "no"}, "request_too_large", None),
        ({"error": "litellm.ContextWindowExceededError: no"}, "request_too_large", None),
        ({"error": "Error code: 400 - {'error': {'code': 'content_filter'}}"}, "agent_request_rejected", None),
        ({"error": "Error code: 500 - {'error': {'code': 'server_error'}}"}, "agent_error", "resend"),
        (failed(400), "agent_request_rejected", None),
        (failed(403), "agent_access_denied", None),
        (failed(413), "request_too_large", None),
        ({"error": "413 rows could not be read"}, "agent_error", "resend"),
        (failed("context_too_large"), "request_too_large", None),
        (failed("billing_hard_limit_reached"), "agent_request_rejected", None),
        (failed("MALFORMED_REQUEST"), "agent_request_rejected", None),
    ]:
        block = (await talk(api, agent, "Why?", *said("Half"), event)).response["longtask"]["failure"]
        assert (block["code"], block["action"]) == (code, action), event


async def test_a_full_context_is_known_under_any_status(api, agent):
    for status, message in [(400, "context_length_exceeded"), (500, "This model's maximum context length is 8192")]:
        turn_id = await api.start()
        (await agent.next_call()).refuse(status, message)
        block = (await (await api.resume(turn_id)).final())["longtask"]["failure"]
        assert (block["code"], block["action"]) == ("request_too_large", None)


async def test_what_is_unknown_passes_in_its_place_with_its_index_rewritten(begin, agent):
    _, stream, call = await begin()
    await call.finish(*wire.step(), wire.checkpoint())
    item, news = {"type": "acme:lookup", "id": "k"}, {"type": "acme:progress", "item_id": "k", "output_index": 0}
    await (await agent.next_call()).finish(added(item, output_index=0), news, done(item, output_index=0))
    assert (await stream.final())["output"][1] == item
    assert stream.events[-3]["agent_event"] == news | {"output_index": 1}


async def test_stop_leaves_a_history_that_servers_accept(api, agent):
    calls = [done({"type": kind.type, "id": f"i{n}", "call_id": f"c{n}", "name": "f"}) for n, kind in enumerate(KINDS)]
    thought = done({"type": "reasoning", "id": "rs", "summary": []})
    stopped = await talk(api, agent, "Why?", *calls, thought, stop=True)
    assert stopped.response["longtask"]["never_returned"] == [f"c{n}" for n in range(len(KINDS))]
    await api.post(f"/v1/responses/{stopped.id}/continue", {"background": True})
    types = [kind.type for kind in KINDS] + [kind.result_type for kind in KINDS]
    assert wire.kinds((await agent.next_call()).history) == ["user", *types, "user"]


async def test_every_way_to_declare_a_tool_gives_its_call_to_the_client(api, agent):
    spec = {"type": "function", "name": "f"}
    for call_type, tools, input in [
        ("custom_tool_call", [{"type": "custom", "name": "f"}], []),
        ("function_call", [{"type": "namespace", "name": "crm", "tools": [spec]}], []),
        ("function_call", [{"type": "function", "function": {"name": "f"}}], []),
        ("function_call", [], [{"type": "additional_tools", "role": "developer", "tools": [spec]}]),
        ("apply_patch_call", [{"type": "apply_patch"}], []),
        ("computer_call", [{"type": "computer"}], []),
    ]:
        own = [done({"type": kind, "call_id": "own"}) for kind in ("shell_call", "shell_call_output")]
        name = {"name": "f"} if call_type in ("function_call", "custom_tool_call") else {}
        call = done({"type": call_type, "id": "i", "call_id": "c"} | name)
        body = {"tools": tools, "longtask": {"tools_in_output": False}}
        turn = await talk(api, agent, [*input, user("Why?")], *own, call, wire.checkpoint(), **body)
        assert (turn.response["status"], wire.kinds(turn.output)) == ("completed", [call_type])
        assert turn.response["longtask"]["never_returned"] == []


async def test_a_reference_gives_the_agent_the_item_if_it_is_the_callers(api, agent):
    ann, bob = api.using("ann"), api.using("bob")
    first = await talk(ann, agent, "Why?", *wire.step(), *said("So.", "msg_1"), {"error": "boom"})
    references = [{"type": "item_reference", "id": item["id"]} for item in first.output]
    second = await talk(ann, agent, [user("Why?"), *references, user("And?")], *said("Thus."))
    assert second.history[1:-1] == [wire.call()["item"], wire.result()["item"], wire.message_item("So.", "msg_1")]
    for caller, item_id in ((bob, "msg_1"), (ann, "msg_none"), (ann, "\0"), (ann, None)):
        refused = await caller.post("/v1/responses", {"input": [{"type": "item_reference", "id": item_id}]}, 400)
        assert refused["error"]["param"] == "input"
    assert len(agent.calls) == 2


@pytest.mark.parametrize("link", ["conversation", "previous_response_id"])
async def test_items_that_are_sent_again_reach_the_agent_once(api, agent, link):
    body = {"tools": [{"type": "function", "name": "run_sql"}]}
    body |= {link: await new_conversation(api)} if link == "conversation" else {}
    first = await talk(api, agent, "Why?", *said("Let me see."), wire.call(), **body)
    again = [user("Why?"), *first.output, wire.result(output="real")["item"]]
    second = await talk(api, agent, again, *said("So."), **{link: first.id} | body)
    assert wire.kinds(second.history) == ["user", "assistant", "function_call", "function_call_output"]
    assert second.history[-1]["output"] == "real" and set(second.edits) == {"resent_item_dropped"}


async def test_store_false_reaches_the_agent(api, agent):
    assert (await talk(api, agent, "Why?", *said("So."), store=False)).body["store"] is False
    assert "store" not in (await talk(api, agent, "Why?", *said("So."))).body


async def test_a_reference_to_a_reused_id_goes_by_its_question_or_is_refused(api, agent):
    ann, reference = api.using("ann"), {"type": "item_reference", "id": "msg_1"}
    for question, answer in (("One?", "1"), ("Two?", "2")):
        await talk(ann, agent, question, *said(answer, "msg_1"))
    history = [user("One?"), reference, user("Two?"), reference, user("And?")]
    assert wire.texts((await talk(ann, agent, history, *said("So."))).history) == ["One?", "1", "Two?", "2", "And?"]
    await talk(ann, agent, "One?", *said("Another tab's", "msg_1"))
    assert "'msg_1'" in (await ann.post("/v1/responses", {"input": history}, 400))["error"]["message"]


async def test_a_reference_names_one_item_though_the_agent_gives_all_one_id(api, agent):
    turns = [await talk(api, agent, "Why?", *said(text, "__fake_id__")) for text in ("One.", "Two.")]
    references = [{"type": "item_reference", "id": turn.output[0]["id"]} for turn in turns]
    last = await talk(api, agent, [*references, user("And?")], *said("So."))
    assert wire.texts(last.history) == ["One.", "Two.", "And?"]


@pytest.mark.parametrize("stream", [True, False])
async def test_the_agents_request_id_is_in_the_headers_and_in_the_list_of_segments(api, agent, stream):
    asking = asyncio.create_task(api.request("POST", "/v1/responses", {"input": "Why?", "stream": stream}))
    for request_id, events in (("req-1", [*wire.step(), wire.checkpoint()]), ("req-2", said("So."))):
        headers = {"Content-Type": "text/event-stream", "X-Request-Id": request_id}
        (await agent.next_call()).respond(
            web.Response(body=b"".join(map(wire.frame, [*events, wire.DONE])), headers=headers)
        )
    reply = await asking
    await reply.read()
    segments = await api.get(f"/v1/responses/{reply.headers['X-Longtask-Response-Id']}/segments")
    assert reply.headers["X-Request-Id"] == "req-1"
    assert [each["request_id"] for each in segments["data"]] == ["req-1", "req-2"]
