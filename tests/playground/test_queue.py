"""A queued message is the proxy's to run, so it does not depend on the tab."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import START
from tests.support import wire

pytestmark = pytest.mark.soak


@pytest.fixture
async def queued(agent, open_chat):
    """Two messages behind a turn that waits for an approval."""
    chat = await open_chat(agent)
    await chat.say("Why?")
    await (await agent.next_call()).finish(wire.approval())
    await expect(chat.cards).to_have_count(1)
    for text in ("One", "Two"):
        await chat.say(text)
    await expect(chat.queued).to_have_text(["One", "Two"])
    return chat


async def test_queued_messages_outlive_their_tab_and_run_in_order(queued, agent, open_tab):
    await queued.page.goto("about:blank")
    (conversation,) = (await queued.api.get("/v1/conversations"))["data"]
    chat = await open_tab(queued.url, conversation["id"])
    await expect(chat.queued).to_have_text(["One", "Two"])
    await chat.button("Approve").click()
    await (await agent.next_call()).finish(wire.result("ap1"), wire.message("Sent."))
    for text, left in [("One", ["Two"]), ("Two", [])]:
        call = await agent.next_call()
        assert wire.texts(call.history)[-1] == text
        await call.send(wire.delta(f"About {text}", text))
        await chat.shows(f"About {text}")
        await expect(chat.queued).to_have_text(left)
        await call.finish(wire.message(f"About {text}.", text))
    await chat.ends(turns=3)
    await expect(chat.said).to_have_text(["Why?", "One", "Two"])


async def test_messages_that_a_stop_kept_from_running_stay_until_she_decides(queued, agent):
    chat = queued
    await chat.stop.click()
    await expect(chat.dropped).to_have_text(["One", "Two"])
    await chat.page.evaluate("sessionStorage.clear()")
    await chat.page.reload()
    await expect(chat.dropped).to_have_text(["One", "Two"])
    await chat.is_("Ready")
    assert len(agent.calls) == 1

    await chat.button("Send now").first.click()
    await (await agent.next_call()).finish(wire.message("Done."))
    await chat.ends(turns=2)
    await expect(chat.dropped).to_have_text(["Two"])
    await chat.button("Edit").click()
    await expect(chat.dropped).to_have_count(0)
    await chat.page.reload()
    await expect(chat.said).to_have_text(["Why?", "One"])
    await expect(chat.dropped).to_have_count(0)
    await expect(chat.box).to_have_value("Two")


async def test_a_message_whose_reply_was_lost_is_queued_once_and_one_past_the_limit_comes_back(queued):
    chat = queued
    await chat.lose_replies(START)
    await chat.say("Three")
    await expect(chat.alert).to_contain_text("could not be reached")
    await chat.restore()
    await expect(chat.unsent).to_have_count(0)
    await expect(chat.queued).to_have_text(["One", "Two", "Three"])

    for _ in range(29):
        await chat.api.start(conversation=chat.conversation, longtask={"when_busy": "queue"})
    await chat.say("Too many")
    await expect(chat.alert).to_contain_text("at most 32")
    await expect(chat.box).to_have_value("Too many")
    await expect(chat.queued).to_have_count(32)
