"""What the person on call learns about a turn: its segments, and its lines in the log."""

from structlog.testing import capture_logs

from tests.support import wire

AUTH = {"identity": "header", "trusted_proxies": ["127.0.0.1"]}


async def segments(api, turn_id, *keys):
    return [tuple(map(each.get, keys)) for each in (await api.get(f"/v1/responses/{turn_id}/segments"))["data"]]


async def test_each_segment_says_why_it_was_sent_and_how_it_ended(agent, start_proxy):
    api = await start_proxy(agent, approvals="hold")
    stream = await api.stream(background=True)
    platform = {"databricks_request_id": "req-1", "trace": {"info": {"trace_id": "tr-1"}}}
    usage = {"input_tokens": 7, "output_tokens": 3}
    await (await agent.next_call()).finish(
        *wire.step(), wire.checkpoint(databricks_output=platform), wire.completed(usage=usage)
    )
    (await agent.next_call()).refuse(429, Retry_After="0", X_Request_Id="req-2")
    await (await agent.next_call()).finish(*wire.step("c2"), *wire.step("c3"), wire.approval())
    await stream.until("waiting")
    await api.answer(stream.id, "ap1", approve=True)
    last = await agent.next_call()
    assert (await segments(api, stream.id, "reason", "ended_at", "outcome"))[-1] == ("answers", None, None)
    last.refuse(500, X_Request_Id="req-3")
    await stream.rest()

    assert await segments(api, stream.id, "index", "reason", "outcome", "status", "attempts", "steps") == [
        (1, "start", "checkpoint", 200, 1, 1),
        (2, "checkpoint", "completed", 200, 2, 2),
        (3, "answers", "agent_error", 500, 1, 0),
    ]
    assert await segments(api, stream.id, "usage", "request_id", "trace_id") == [
        (usage, "req-1", "tr-1"),
        (None, None, None),
        (None, "req-3", None),
    ]
    assert await segments(api, stream.id, "detail") == [(None,), (None,), ("HTTP 500: REFUSED: no",)]
    times = [at for pair in await segments(api, stream.id, "started_at", "ended_at") for at in pair]
    assert times == sorted(times)


async def test_every_line_about_a_turn_names_its_owner_and_route(agent, start_proxy):
    api = await start_proxy(agent, name="main", auth=AUTH | {"operators": ["olga"]})
    with capture_logs() as lines:
        turn_id = await api.using(X_Forwarded_User="ann").start()
        await (await agent.next_call()).finish(*wire.step(), wire.checkpoint())
        await agent.next_call()
        await api.using(X_Forwarded_User="olga").stop(turn_id)
    about_it = [each for each in lines if each.get("turn") == turn_id]
    assert {(each["owner"], each["route"]) for each in about_it} == {("ann", "main")}
    assert (about_it[0]["event"], about_it[-1]["stopped_by"]) == ("turn_started", "olga")
