"""A message that the agent cannot take fails its own turn, and no other."""

import asyncio

import pytest

from tests.runtime.talk import new_conversation, talk
from tests.support import wire
from tests.support.wire import said, user

HUGE, LARGE = "x" * 5_000_000, "x" * 100_000
RULES = {"role": "system", "content": "Be brief. " * 500}


def assert_left_out(turn, *texts):
    kept = [text for text in wire.texts(turn.history) if not text.startswith("[left out by longtask-proxy")]
    assert kept == list(texts) and len(turn.history) == len(texts) + 1
    assert turn.response["status"] == "completed" and len(turn.edits["left_out"]) == 1


@pytest.mark.parametrize("link", ["conversation", "previous_response_id"])
@pytest.mark.parametrize("refuser", ["proxy", "status", "stream"])
async def test_the_turn_after_it_works(agent, start_proxy, link, refuser):
    api = await start_proxy(agent)
    body = {link: await new_conversation(api)} if link == "conversation" else {}
    first = await talk(api, agent, "One?", *said("1"), **body)
    turn_id = await api.start([RULES, user(HUGE if refuser == "proxy" else LARGE)], **{link: first.id} | body)
    if refuser == "status":
        (await agent.next_call()).refuse(413)
    elif refuser == "stream":
        await (await agent.next_call()).finish({"type": "error", "code": "context_length_exceeded"})
    assert (await (await api.resume(turn_id)).final())["error"]["code"] == "request_too_large"

    second = await talk(api, agent, "Two?", *said("2"), **{link: turn_id} | body)
    assert_left_out(second, "One?", "1", RULES["content"], "Two?")
    third = await talk(api, agent, "Three?", *said("3"), **{link: second.id} | body)
    assert_left_out(third, "One?", "1", RULES["content"], "Two?", "2", "Three?")
    item = (await api.get(f"/v1/responses/{turn_id}/input_items"))["data"][0]
    assert [item["id"]] == third.edits["left_out"] and wire.text_of(item).startswith(LARGE)


async def test_a_message_that_leaves_no_room_for_the_work_is_left_out_too(agent, start_proxy):
    api = await start_proxy(agent, max_request_bytes=len(LARGE) + 500)
    first = await talk(api, agent, LARGE, *said("y" * 1000), wire.checkpoint())
    assert first.response["error"]["code"] == "request_too_large"
    assert_left_out(await talk(api, agent, "Two?", *said("2"), previous_response_id=first.id), "y" * 1000, "Two?")


async def test_an_app_that_replays_it_is_helped_where_its_history_is_recognised(agent, start_proxy):
    api = await start_proxy(agent, approvals="text", max_request_bytes=50_000)
    failure = (await api.post("/v1/responses", {"input": LARGE}, 400))["longtask"]["failure"]
    # With no answer between them, the first may as well be the document that the second asks about.
    await api.post("/v1/responses", {"input": [user(LARGE), user("One?")]}, 400)
    history = [user(LARGE), {"role": "assistant", "content": failure["message"]}, user("Two?")]
    assert_left_out(await talk(api, agent, history, *said("2")), "Two?")


async def test_an_added_item_past_the_limit_fails_no_turn(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = await new_conversation(api, items=[user(HUGE)])
    assert_left_out(await talk(api, agent, "One?", *said("1"), conversation=conversation), "One?")


async def test_an_added_item_that_the_agent_refuses_fails_one_turn(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = await new_conversation(api, items=[user(LARGE)])
    asking = asyncio.create_task(api.post("/v1/responses", {"input": "One?", "conversation": conversation}, 400))
    (await agent.next_call()).refuse(413)
    assert (await asking)["error"]["code"] == "request_too_large"
    assert_left_out(await talk(api, agent, "Two?", *said("2"), conversation=conversation), "One?", "Two?")


async def test_a_file_or_words_that_the_agent_rejects_fail_one_turn_too(agent, start_proxy):
    api = await start_proxy(agent)
    words, image = {"type": "input_text", "text": "Look."}, {"type": "input_image", "image_url": "data:,"}
    for code, kept in [
        ("image_too_large", ["Look."]),
        ("content_filter", []),
        ("unsupported_value", ["Look.", "data:,"]),
    ]:
        body = {"conversation": await new_conversation(api)}
        await talk(api, agent, [user([words, image])], {"type": "error", "code": code, "message": "no"}, **body)
        turn = await talk(api, agent, "Two?", *said("2"), **body)
        assert [each for each in ("Look.", "data:,") if each in str(turn.history)] == kept
        assert ("left_out" in turn.edits) == ("left out by" in str(turn.history)) == (len(kept) < 2)
