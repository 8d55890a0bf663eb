import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from proxy.turn.machine import clocks
from tests.support import wire
from tests.support.wire import checkpoint, said


@pytest.mark.parametrize(
    ("status", "message", "code", "state", "severity", "action"),
    [
        (401, "no", "agent_credential_expired", "failed", "warning", "continue"),
        (403, "no", "agent_credential_expired", "failed", "warning", "continue"),
        (408, "no", "agent_timeout", "failed", "error", "resend"),
        (504, "no", "agent_timeout", "failed", "error", "resend"),
        (500, "no", "agent_error", "failed", "error", "resend"),
        (200, "no", "agent_protocol_error", "failed", "error", "resend"),
        (404, "no", "agent_unavailable", "failed", "warning", None),
        (400, "The given endpoint is stopped", "agent_unavailable", "failed", "warning", None),
        (400, "Request size cannot exceed 4194304 bytes", "request_too_large", "failed", "warning", None),
        (413, "no", "request_too_large", "failed", "warning", None),
        (422, "no", "agent_request_rejected", "failed", "warning", None),
    ],
)
async def test_a_follow_ups_status_becomes_a_block(agent, begin, status, message, code, state, severity, action):
    api, stream, call = await begin()
    await call.finish(*said("One"), checkpoint())
    (await agent.next_call()).refuse(status, message)
    response = await stream.final()
    block = response["longtask"]["failure"]
    assert (response["status"], block["code"], block["severity"], block["action"]) == (state, code, severity, action)
    assert message in block["detail"] and len(agent.calls) == 2
    assert await api.turn(stream.id) == response


@pytest.mark.parametrize(
    "error",
    [
        {"databricks_output": {"error": {"error_code": "X", "message": "boom"}}},
        {"error": "boom"},
        {"error_code": "X", "message": "boom"},
        {"type": "error", "code": "X", "message": "boom"},
        {"type": "error", "error": {"message": "boom"}},
        {"type": "response.failed", "response": {"error": {"message": "boom"}}},
    ],
)
async def test_an_error_inside_the_stream_ends_it_in_the_documented_order(begin, error):
    _, stream, call = await begin(events="bare", tool_items="calls")
    await call.finish(wire.call(), wire.delta("Half"), error)
    response = await stream.final(full=False)
    block = response["longtask"]["failure"]
    closed, sentence, _, frame, terminal = stream.events[-5:]
    assert (block["code"], closed["item"]["status"], terminal["type"]) == (
        "agent_error",
        "incomplete",
        "response.failed",
    )
    assert "boom" in block["detail"] and sentence["delta"] == f"\n\n{block['message']}"
    said_twice = {"code": "agent_error", "message": block["message"], "param": None}
    assert frame == said_twice | {
        "type": "error",
        "sequence_number": frame["sequence_number"],
        "error": said_twice | {"type": "server_error"},
        "longtask": {"failure": block},
    }
    assert response["longtask"]["never_returned"] == ["c1"] and response["error"]["code"] == "agent_error"


async def test_an_error_in_an_open_response_waits_for_its_usage(begin):
    _, stream, call = await begin()
    await call.send(wire.created(), wire.delta("Half"), {"type": "error", "message": "boom"})
    await stream.until("response.output_text.delta")
    await call.finish({"type": "response.failed", "response": {"usage": {"input_tokens": 7}}})
    response = await stream.final()
    assert (response["usage"]["input_tokens"], response["longtask"]["failure"]["detail"]) == (7, "boom")


async def test_an_error_that_nothing_follows_still_ends_the_turn(begin, monkeypatch):
    monkeypatch.setattr(clocks, "SILENCE_AT_END", 0.05)
    _, stream, call = await begin()
    await call.send(wire.created(), {"type": "error", "message": "boom"})
    assert (await stream.final())["longtask"]["failure"]["detail"] == "boom"


@pytest.mark.parametrize(("events", "code"), [([], "agent_no_answer"), ([b"data: <html>\n\n"], "agent_protocol_error")])
async def test_no_output_and_no_json_are_failures(begin, events, code):
    _, stream, call = await begin(failure_text=False)
    await call.finish(*events)
    response = await stream.final()
    assert (response["longtask"]["failure"]["code"], response["output"]) == (code, [])


async def test_the_agents_own_incomplete_has_a_block_and_no_error_frame(begin):
    _, stream, call = await begin()
    incomplete = {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}}
    await call.finish(wire.delta("Half"), incomplete)
    response = await stream.final()
    assert (response["status"], response["longtask"]["failure"]["action"]) == ("incomplete", "continue")
    assert "error" not in [event["type"] for event in stream.events]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("status", [400, 403, 429, 503])
async def test_a_first_refusal_is_passed_on_and_leaves_nothing(agent, start_proxy, status, stream):
    api = (await start_proxy(agent)).using("ann", Idempotency_Key="k")
    asking = asyncio.create_task(api.request("POST", "/v1/responses", {"input": "Why?", "stream": stream}))
    (await agent.next_call()).refuse(status, "own words", Retry_After="7")
    reply = await asking
    assert (reply.status, reply.headers["Retry-After"]) == (status, "7")
    assert await reply.json() == {"error_code": "REFUSED", "message": "own words"}
    assert (await api.get("/v1/responses"))["data"] == []
    assert await api.start("Another body under the same key")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (lambda: web.Response(status=500), "agent_error"),
        (lambda: web.Response(status=408), "agent_timeout"),
        (lambda: web.Response(text="<h1>Sign in</h1>", content_type="text/html"), "agent_protocol_error"),
    ],
)
async def test_another_failure_before_the_headers_is_a_504_not_to_be_repeated(agent, start_proxy, reply, code, stream):
    api = await start_proxy(agent)
    asking = asyncio.create_task(api.request("POST", "/v1/responses", {"input": "Why?", "stream": stream}))
    (await agent.next_call()).respond(reply())
    response = await asking
    body = await response.json()
    assert (response.status, response.headers["x-should-retry"]) == (504, "false")
    assert body["error"]["code"] == body["error_code"] == code
    assert (await api.turn(response.headers["X-Longtask-Response-Id"]))["status"] == "failed"


async def test_an_agent_that_is_down_is_named_at_once(start_proxy, unused_tcp_port):
    api = await start_proxy(f"127.0.0.1:{unused_tcp_port}")
    body = await api.post("/v1/responses", {"input": "Why?", "stream": True}, expect=504)
    assert f"127.0.0.1:{unused_tcp_port}: connection refused" in body["message"]


async def test_a_warning_without_a_stream_is_a_400(agent, start_proxy):
    asking = asyncio.create_task((await start_proxy(agent, max_segments=1)).post("/responses", {"input": "?"}, 400))
    await (await agent.next_call()).finish(checkpoint())
    assert (await asking)["error_code"] == "turn_limit_reached"


async def test_after_the_heartbeat_a_refusal_is_a_block_and_429_is_retried(agent, start_proxy):
    stream = await (await start_proxy(agent, server={"heartbeat": 0.1})).stream()
    (await agent.next_call()).refuse(429)
    (await agent.next_call()).refuse(403)
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_access_denied"


@pytest.mark.parametrize(
    ("path", "fails"), [("/responses", False), ("/responses", True), ("/invocations", False), ("/invocations", True)]
)
async def test_a_slow_reply_without_a_stream_starts_with_newlines(agent, start_proxy, path, fails):
    api = await start_proxy(agent, server={"heartbeat": 0.1})
    reply = await api.request("POST", path, {"input": [wire.user("Why?")]})
    await (await agent.next_call()).finish(*said("Hi"), *([{"error": "boom"}] if fails else []))
    if fails and path == "/invocations":
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    else:
        data = await reply.read()
        assert data.startswith(b"\n") and json.loads(data)["status"] == ("failed" if fails else "completed")


async def test_continue_and_resend_build_on_the_old_turns_work(agent, begin):
    question = {
        "role": "user",
        "content": [{"type": "input_text", "text": "Why?"}, {"type": "input_file", "file_id": "f"}],
    }
    api, stream, call = await begin({"input": [question], "custom_inputs": {"a": 1}, "longtask": {"events": "bare"}})
    await call.send(wire.call(), wire.delta("Half"))
    await stream.until("response.output_text.delta")
    assert (await api.post(f"/v1/responses/{stream.id}/continue", expect=409))["error_code"] == "conversation_busy"
    await api.stop(stream.id)

    continued = await api.post(f"/v1/responses/{stream.id}/continue", {"background": True})
    second = await agent.next_call()
    assert wire.kinds(second.history) == ["user", "function_call", "function_call_output", "assistant", "user"]
    assert "unknown" in second.history[2]["output"] and wire.texts(second.history)[1] == "Half"
    assert "cancelled" in second.history[-1]["content"] and second.body["custom_inputs"] == {"a": 1}
    await second.finish({"error": "boom"})
    failed = await (await api.resume(continued["id"])).final(full=False)
    assert failed["longtask"]["history_edits"] == {"outcome_unknown": {"count": 1, "ids": ["c1"]}}
    recorded = (await api.get(f"/v1/responses/{continued['id']}/input_items"))["data"]
    assert wire.texts(recorded) == [second.history[-1]["content"]]

    await api.post(f"/v1/responses/{continued['id']}/resend", {"background": True})
    assert (await agent.next_call()).history == [*second.history, question]


async def test_recover_is_used_up_and_never_covers_an_agents_error(agent, begin):
    api, stream, call = await begin(recover=1)
    await call.end(wire.call())
    await (await agent.next_call()).end(*wire.step("c2"))
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_connection_lost"
    recorded = (await api.get(f"/v1/responses/{stream.id}/input_items"))["data"][0]
    assert recorded["id"] == wire.notices(stream.events, "recovered")[0]["id"]

    second = await api.resume(await api.start())
    await (await agent.next_call()).finish({"error": "boom"})
    assert (await second.final())["longtask"]["failure"]["code"] == "agent_error" and len(agent.calls) == 3


async def test_the_failure_text_never_goes_back_to_the_agent(agent, begin):
    api, stream, call = await begin()
    await call.finish(*said("Half"), {"error": "boom"})
    await api.start([wire.user("Why?"), *(await stream.final())["output"], wire.user("Again")])
    assert wire.texts((await agent.next_call()).history) == ["Why?", "Half", "Again"]


async def test_a_driver_that_dies_still_leaves_its_readers_an_end(begin, monkeypatch):
    monkeypatch.setattr("proxy.runtime.cluster.takeover.RENEW_EVERY", 0.2)
    _, stream, call = await begin()
    monkeypatch.setattr("proxy.turn.machine.outcomes.outcome_of", lambda run, end: 1 / 0)
    await call.send(*said("Kept"))
    await stream.until("response.output_item.done")
    await call.finish()
    response = await stream.final(gaps=True)
    assert (
        response["longtask"]["failure"]["code"] == "proxy_interrupted" and wire.texts(response["output"])[0] == "Kept"
    )


@pytest.mark.parametrize("depth", [600, 1010, 5000])
@pytest.mark.parametrize(
    "event",
    [
        b'{"type":"response.output_item.done","item":{"role":"user","content":"x","meta":%b}}',
        b'{"type":"response.output_item.done","item":{"type":"task_continue_request","id":"c","meta":%b}}',
        b'{"type":"response.completed","response":{"custom_outputs":%b}}',
    ],
)
async def test_an_event_nested_too_deeply_ends_its_own_turn_and_no_other(agent, begin, event, depth):
    api, stream, call = await begin()
    await call.finish(b"data: %b\n\n" % (event % (b"[" * depth + b"]" * depth)))
    failure = (await stream.final())["longtask"]["failure"]
    assert failure["code"] == "agent_protocol_error" and "nested" in failure["detail"]
    following = await api.resume(await api.start())
    await (await agent.next_call()).finish(*said("Hi"))
    assert (await following.final())["status"] == "completed"
