import pytest

from tests.support import wire
from tests.support.wire import checkpoint, said, user


def states(response):
    return [(steer["text"], steer["state"]) for steer in response["longtask"]["steering"]]


async def test_steers_join_and_are_read_once_after_the_checkpoint(agent, begin):
    api, stream, call = await begin({"conversation": None})
    await call.send(*wire.step())
    first, joined = await api.steer(stream.id, "One"), await api.steer(stream.id, "Two")
    assert (first["state"], joined["id"], joined["text"]) == ("pending", first["id"], "One\nTwo")
    await stream.until("steer_pending")
    await call.finish(checkpoint())
    refused = await agent.next_call()
    too_late = await api.delete(f"/v1/responses/{stream.id}/steer/{first['id']}", expect=409)
    await api.steer(stream.id, "Three")
    refused.refuse(429)
    second = await agent.next_call()
    assert too_late["error_code"] == "steering_already_read" and second.data == refused.data
    assert wire.kinds(second.history)[-3:] == ["task_continue_request", "task_continue_response", "user"]
    await second.finish(*wire.step("c2"), checkpoint("continue_2"))
    third = await agent.next_call()
    await third.finish(*said("Done"))
    assert wire.texts(third.history) == ["Why?", "One\nTwo", "Three"]
    assert states(await stream.final()) == [("One\nTwo", "read"), ("Three", "read")]
    assert len(wire.notices(stream.events, "steer_read")) == 2


async def test_a_steer_at_the_end_runs_another_segment_and_splits_the_transcript(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = (await api.post("/v1/conversations"))["id"]
    turn_id = await api.start(conversation=conversation)
    await api.steer(turn_id, "Shorter")
    await (await agent.next_call()).finish(*said("Long"))
    await (await agent.next_call()).finish(*said("Short"))
    assert wire.texts((await (await api.resume(turn_id)).final())["output"]) == ["Long", "Short"]
    transcript = (await api.get(f"/v1/conversations/{conversation}/items?order=asc"))["data"]
    assert wire.texts(transcript) == ["Why?", "Long", "Shorter", "Short"]
    assert [each["longtask"]["kind"] for each in transcript] == ["input", "output", "steer", "output"]


@pytest.mark.parametrize(("route", "request_at"), [({"steer_at": "step"}, {}), ({}, {"at": "step"})])
async def test_at_step_the_segment_is_closed_when_the_call_has_its_result(agent, begin, route, request_at):
    api, stream, call = await begin(**route)
    await call.send(wire.call())
    await stream.until("response.mcp_call.in_progress")
    await api.steer(stream.id, "Now", **request_at)
    assert (await api.steer(stream.id, "Please", at="checkpoint"))["at"] == "step"
    await stream.until("steer_pending")
    assert not call.left.is_set()
    await call.send(wire.result())
    await call.closed_by_proxy()
    assert (await agent.next_call()).history[1:] == [wire.call()["item"], wire.result()["item"], user("Now\nPlease")]


async def test_withdrawn_text_is_returned_and_never_sent(agent, begin):
    api, stream, call = await begin()
    steer = await api.steer(stream.id, "Oops")
    for _ in range(2):
        withdrawn = await api.delete(f"/v1/responses/{stream.id}/steer/{steer['id']}")
        assert (withdrawn["text"], withdrawn["state"]) == ("Oops", "withdrawn")
    await stream.until("steer_withdrawn")
    await call.finish(checkpoint())
    assert b"Oops" not in (await agent.next_call()).data
    await api.delete(f"/v1/responses/{stream.id}/steer/steer_unknown", expect=404)


@pytest.mark.parametrize("ending", ["stop", "failure", "approval", "limit"])
async def test_an_unread_steer_is_handed_back(begin, ending):
    api, stream, call = await begin(max_segments=1)
    await api.steer(stream.id, "Mine")
    if ending == "stop":
        await api.stop(stream.id)
    else:
        await call.finish(
            {"failure": {"error": "boom"}, "approval": wire.approval(), "limit": wire.message("End")}[ending]
        )
    assert states(await stream.final()) == [("Mine", "returned")]
    assert (await api.steer(stream.id, "Late", expect=409))["error_code"] == "turn_not_running"


@pytest.mark.parametrize("at_checkpoint", [True, False])
async def test_a_steer_that_the_agent_rejects_is_returned_and_the_turn_goes_on(agent, begin, at_checkpoint):
    api, stream, call = await begin()
    await api.steer(stream.id, "Bad")
    await call.finish(*said("One"), *([checkpoint()] if at_checkpoint else []))
    rejected = await agent.next_call()
    rejected.refuse(400)
    if at_checkpoint:
        again = await agent.next_call()
        assert again.history == rejected.history[:-1]
        await again.finish(*said("Two"))
    response = await stream.final()
    assert (response["status"], states(response)) == ("completed", [("Bad", "returned")])
    assert not wire.notices(stream.events, "steer_read")


async def test_a_steer_honours_its_idempotency_key(begin):
    api, stream, _ = await begin()
    keyed = api.using(Idempotency_Key="k")
    assert await keyed.steer(stream.id, "Once") == await keyed.steer(stream.id, "Once")
    assert (await keyed.steer(stream.id, "Other", expect=409))["error_code"] == "idempotency_conflict"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"input": [{"type": "input_file"}]}, 400),
        ({"input": "Hi", "model": "other"}, 400),
        ({"input": " "}, 400),
        ({"input": "Hi", "at": "now"}, 400),
        ({"input": "é" * 32769}, 413),
    ],
)
async def test_a_steer_is_plain_text_of_bounded_size(begin, body, status):
    api, stream, _ = await begin()
    await api.post(f"/v1/responses/{stream.id}/steer", body, status)
    assert (await api.turn(stream.id))["longtask"]["steering"] == []


async def test_the_last_allowed_segment_is_not_closed_for_a_steer(begin):
    api, stream, call = await begin(max_segments=1)
    await api.steer(stream.id, "Too late", at="step")
    await stream.until("steer_pending")
    await call.send(*wire.step())
    await stream.until("response.output_item.done")
    await call.finish(*wire.said("The answer"))
    response = await stream.final()
    assert (response["status"], response["longtask"]["steering"][0]["state"]) == ("completed", "returned")
