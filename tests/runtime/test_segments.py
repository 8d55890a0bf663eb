"""The account that a turn gives of its segments."""

from aiohttp import web

from tests.support import wire


def streamed(*events, **headers):
    body = b"".join(map(wire.frame, [*events, wire.DONE]))
    return web.Response(body=body, content_type="text/event-stream", headers=headers)


async def test_each_segment_has_its_tries_its_steps_its_usage_and_the_ids_for_support(agent, start_proxy):
    api = await start_proxy(agent)
    turn_id = await api.start()
    platform = {"databricks_request_id": "from-the-stream", "trace": {"info": {"trace_id": "tr-1"}}}
    (await agent.next_call()).respond(streamed(*wire.step(), wire.checkpoint(databricks_output=platform)))
    (await agent.next_call()).refuse(429, Retry_After="0")
    usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    second = [*wire.step("c2"), *wire.step("c3"), wire.checkpoint("continue_2", 3), wire.completed(usage=usage)]
    (await agent.next_call()).respond(streamed(*second, **{"X-Request-Id": "req-2"}))
    (await agent.next_call()).refuse(400, X_Request_Id="req-3")
    await (await api.resume(turn_id)).final()

    segments = (await api.get(f"/v1/responses/{turn_id}/segments"))["data"]
    keys = ("reason", "outcome", "status", "attempts", "steps", "request_id", "trace_id")
    assert [tuple(each[key] for key in keys) for each in segments] == [
        ("start", "checkpoint", 200, 1, 1, "from-the-stream", "tr-1"),
        ("checkpoint", "checkpoint", 200, 2, 2, "req-2", None),
        ("checkpoint", "agent_request_rejected", 400, 1, 0, "req-3", None),
    ]
    assert [each["usage"] and each["usage"]["input_tokens"] for each in segments] == [None, 7, None]
    times = [each[key] for each in segments for key in ("started_at", "ended_at")]
    assert times == sorted(times)


async def test_the_segment_under_way_has_no_end_until_stop_gives_it_one(begin):
    api, stream, _ = await begin()
    path = f"/v1/responses/{stream.id}/segments"
    [running] = (await api.get(path))["data"]
    await api.stop(stream.id)
    [stopped] = (await api.get(path))["data"]
    assert (running["ended_at"], running["outcome"], stopped["outcome"]) == (None, None, "cancelled")
