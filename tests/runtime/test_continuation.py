import asyncio
import json

import pytest

from tests.support import wire
from tests.support.wire import checkpoint, message, said


async def test_a_follow_up_is_the_same_request_with_the_history_as_received(agent, start_proxy):
    api = (await start_proxy(agent)).using("token-1", X_Tenant="north")
    own = {"store": True, "background": True, "longtask": {"next_actions": True}}
    others = {
        "model": "mas-1",
        "custom_inputs": {"n": 2**70, "s": "\ud800"},
        "databricks_options": {"return_trace": True},
    }
    turn_id = await api.start("Why?", **own, **others)
    first = await agent.next_call()
    items = [message("Looking"), *wire.step(), checkpoint("continue_x")]
    await first.finish(wire.delta("Look"), *items)
    second = await agent.next_call()
    await second.finish(*said("Done"))

    expected = others | {"stream": True, "databricks_options": {"return_trace": True, "long_task": True}}
    reply = {"type": "task_continue_response", "continue_request_id": "continue_x"}
    assert first.body == expected | {"input": [wire.user("Why?")]}
    assert second.body == expected | {"input": [wire.user("Why?"), *(event["item"] for event in items), reply]}
    assert (second.headers["Authorization"], second.headers["X-Tenant"]) == ("Bearer token-1", "north")
    assert (await (await api.resume(turn_id)).final())["status"] == "completed"


@pytest.mark.parametrize(
    ("setting", "sent", "received"),
    [
        (True, None, {"long_task": True}),
        (False, {"long_task": True}, None),
        ("client", {"long_task": False}, {"long_task": False}),
        ("client", None, None),
    ],
)
async def test_long_task_is_the_routes_to_set(begin, setting, sent, received):
    _, _, call = await begin({"databricks_options": sent} if sent else {}, long_task=setting)
    assert call.body.get("databricks_options") == received


@pytest.mark.parametrize("ending", ["done", "end", "reset", "silence", "no blank line"])
async def test_a_checkpoint_continues_however_its_segment_ends(agent, begin, ending):
    _, stream, call = await begin()
    last = wire.frame(checkpoint())
    await call.send(*said("One"), last.rstrip() if ending == "no blank line" else last)
    if ending == "reset":
        call.cut()
    elif ending != "silence":
        await (call.finish() if ending == "done" else call.end())
    await (await agent.next_call()).finish(*said("Two"))
    assert wire.texts((await stream.final())["output"]) == ["One", "Two"]
    await call.closed_by_proxy()


async def test_a_terminal_event_completes_a_segment_without_done(begin):
    _, stream, call = await begin()
    await call.end(*said("One"), {"type": "response.completed", "response": {}})
    assert (await stream.final())["status"] == "completed"


@pytest.mark.parametrize("tail", [b"", b'data: {"type": "response.outp'])
async def test_any_other_end_is_a_lost_connection_and_is_not_sent_again(agent, begin, tail):
    _, stream, call = await begin()
    await call.end(*wire.step(), tail)
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_connection_lost"
    assert len(agent.calls) == 1


async def test_a_follow_up_that_is_dropped_before_any_reply_is_not_sent_again(agent, begin):
    _, stream, call = await begin()
    await call.finish(checkpoint())
    (await agent.next_call()).cut()
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_connection_lost"
    assert len(agent.calls) == 2


async def test_a_refused_follow_up_is_repeated_byte_for_byte_after_retry_after(agent, begin):
    _, stream, call = await begin()
    await call.finish(*said("One"), checkpoint())
    refused = await agent.next_call()
    refused.refuse(503, Retry_After="0.3")
    repeated = await agent.next_call()
    await repeated.finish(*said("Two"))
    assert (await stream.final())["status"] == "completed" and repeated.data == refused.data
    assert 0.3 <= wire.notices(stream.events, "retrying")[0]["delay"] <= 0.4


@pytest.mark.parametrize(("status", "code"), [(429, "agent_rate_limited"), (503, "agent_unreachable")])
async def test_retries_end_when_the_wait_would_pass_retry_for(agent, begin, status, code):
    _, stream, call = await begin(retry_for=5)
    await call.finish(checkpoint())
    (await agent.next_call()).refuse(status, Retry_After="Fri, 31 Dec 2100 00:00:00 GMT")
    assert (await stream.final())["longtask"]["failure"]["code"] == code


async def test_a_failure_to_connect_is_retried_in_the_background(start_proxy, unused_tcp_port):
    api = await start_proxy(f"127.0.0.1:{unused_tcp_port}", retry_for=1)
    stream = await api.resume(await api.start())
    failure = (await stream.final())["longtask"]["failure"]
    assert failure["code"] == "agent_unreachable" and "connection refused" in failure["detail"]
    assert wire.notices(stream.events, "retrying")


@pytest.mark.parametrize(
    ("settings", "work", "segments", "detail"),
    [({}, [], 3, "nothing but a checkpoint"), ({"max_segments": 4}, wire.step(), 4, "max_segments")],
)
async def test_loops_and_max_segments_end_the_turn(agent, begin, settings, work, segments, detail):
    _, stream, call = await begin(**settings)
    for number in range(segments):
        await (await agent.next_call() if number else call).finish(*work, checkpoint(f"continue_{number}"))
    response = await stream.final()
    failure = response["longtask"]["failure"]
    assert (response["status"], failure["code"], len(agent.calls)) == ("incomplete", "turn_limit_reached", segments)
    assert detail in failure["detail"]


@pytest.mark.parametrize(
    ("setting", "code"), [("max_duration", "turn_limit_reached"), ("idle_timeout", "agent_timeout")]
)
async def test_a_silent_segment_is_closed_at_its_limit(begin, setting, code):
    _, stream, call = await begin(**{setting: 1})
    failure = (await stream.final())["longtask"]["failure"]
    assert failure["code"] == code and setting in failure["detail"]
    await call.closed_by_proxy()


async def test_a_follow_up_that_cannot_fit_is_not_sent(agent, begin):
    _, stream, call = await begin(max_request_bytes=2000, on_overflow="fail")
    await call.finish(*wire.step(output="x" * 3000), *wire.step("c2"), checkpoint())
    assert (await stream.final())["longtask"]["failure"]["code"] == "request_too_large" and len(agent.calls) == 1


async def test_a_5_mb_result_and_odd_values_arrive_whole(begin):
    api, stream, call = await begin()
    odd = "é\u2028\x85\x00\ud83d"
    await call.finish(
        *wire.step(output="x" * 5_000_000), *said(odd), wire.done({"type": "score", "value": float("nan")})
    )
    response = await stream.final()
    assert len(response["output"][0]["output"]) == 5_000_000 and wire.texts(response["output"]) == [odd]
    assert json.dumps(await api.turn(stream.id)) == json.dumps(response)
    assert all(line.startswith("data: ") for line in stream.raw.decode().splitlines() if line)


async def test_one_turns_events_have_a_limit(begin, monkeypatch):
    monkeypatch.setattr("proxy.turn.machine.outcomes.MAX_TURN_BYTES", 2**20)
    _, stream, call = await begin()
    await call.send(wire.delta("x" * 2**20))
    assert "limit of 1 MiB" in (await stream.final())["longtask"]["failure"]["detail"]


async def test_the_stream_is_unbuffered_and_kept_alive_by_newlines(begin):
    _, stream, _ = await begin(server={"heartbeat": 0.2})
    headers = stream.response.headers
    assert (headers["Cache-Control"], headers["X-Accel-Buffering"]) == ("no-cache, no-transform", "no")
    assert "Content-Encoding" not in headers
    await stream.until("response.created")
    assert (await asyncio.wait_for(stream.response.content.readany(), 10)).strip(b"\n") == b""


@pytest.mark.parametrize(
    ("path", "upstream_path", "full"),
    [
        *(
            (f"{base}/responses", "/serving-endpoints/responses", True)
            for base in ("", "/v1", "/api/v1", "/serving-endpoints")
        ),
        *((f"/ai-gateway/{name}/v1/responses",) * 2 + (True,) for name in ("mlflow", "openai")),
        ("/serving-endpoints/mas-1/invocations", "/serving-endpoints/mas-1/invocations", False),
        ("/invocations", "/serving-endpoints/responses", False),
    ],
)
async def test_every_path_starts_a_turn(begin, path, upstream_path, full):
    _, stream, call = await begin({"input": [wire.user("Why?")], "path": path})
    await call.finish(*said("Hi"))
    await stream.final(full=full)
    assert call.path == upstream_path
    assert any(event["type"] == "response.output_item.added" for event in stream.events) is full


async def test_a_call_to_the_requests_own_tool_is_the_clients_to_run(agent, begin):
    tools = [{"type": "function", "name": "locate"}]
    api, stream, call = await begin({"tools": tools}, tools_in_output=False, approvals="hold")
    await call.finish(*wire.step("c"), wire.call("c", "locate"))
    response = await stream.final()
    (own_call,) = response["output"]
    assert (response["status"], own_call["name"], response["longtask"]["never_returned"]) == ("completed", "locate", [])

    given = {"type": "function_call_output", "call_id": own_call["call_id"], "output": "Here"}
    await api.start([given], previous_response_id=stream.id)
    assert own_call["call_id"] != "c" and (await agent.next_call()).history[-1] == given | {"call_id": "c"}
