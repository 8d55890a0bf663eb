"""Typing during a turn: steers and the queue."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import LIST, START, STATUS
from tests.support.api import eventually, scenario


async def test_a_steer_is_dimmed_until_read_and_then_stands_in_its_place(ask, simulator):
    chat = await ask("long", hold="tool")
    await chat.say("Only EMEA")
    await chat.say("in euros")
    await expect(chat.steer.locator(".bubble")).to_have_text(["Only EMEA\nin euros"])
    await expect(chat.steer).to_contain_text("Will be read at the next checkpoint")
    await expect(chat.box).to_be_empty()
    await chat.page.reload()
    await expect(chat.steer).to_have_count(1)
    await simulator.release("task")
    await chat.ends()

    await expect(chat.steer).to_have_count(0)
    rows = await chat.rows()
    assert rows[4].startswith("run_sql") and rows[5].startswith("You: Only EMEA\nin euros")
    assert rows[6].startswith("You added")
    await chat.page.reload()
    await chat.ends()
    assert await chat.rows() == rows
    await expect(chat.box).to_be_empty()


@pytest.mark.soak
async def test_the_view_does_not_jump_for_a_reader_who_scrolled_up(ask, simulator):
    chat = await ask("long", segments=2, steps=30, hold="checkpoint")
    await expect(chat.tool_states).to_have_count(30)
    await expect(chat.tool_states.last).to_be_in_viewport()
    await chat.rows()
    await chat.feed.evaluate("(feed) => feed.scrollTo(0, 200)")
    await expect(chat.button("Jump to latest")).to_be_visible()
    before = await chat.tool_states.nth(4).bounding_box()
    await chat.say("Only EMEA")
    await expect(chat.page.locator("#hint")).to_contain_text("Your steer stands at the end")
    await expect(chat.steer).to_contain_text("Will be read")
    await simulator.release("task")
    await chat.ends()
    await chat.rows()
    assert await chat.tool_states.nth(4).bounding_box() == before
    await chat.button("Jump to latest").click()
    await expect(chat.page.locator(".figures")).to_be_in_viewport()


@pytest.mark.soak
async def test_send_now_has_it_read_after_the_current_step(ask, simulator):
    chat = await ask("long", hold="tool")
    await chat.say("Only EMEA")
    await chat.button("Send now").click()
    await expect(chat.steer).to_contain_text("Will be read after the current step")
    assert chat.sent("/steer$")[-1].post_data_json == {"input": "Only EMEA", "at": "step"}
    await simulator.release("task")
    await chat.ends()
    await expect(chat.said).to_have_text(["Why?", "Only EMEA"])
    await expect(chat.box).to_be_empty()


@pytest.mark.soak
async def test_withdraw_removes_a_steer_and_edit_or_the_up_arrow_puts_it_back(ask, simulator):
    chat = await ask("long", hold="tool")
    await chat.say("First")
    await chat.say("and more")
    await expect(chat.steer.locator(".bubble")).to_have_text(["First\nand more"])
    await chat.button("Withdraw").click()
    await expect(chat.steer).to_have_count(0)
    await expect(chat.box).to_be_empty()
    await chat.page.reload()
    await chat.button("Put back in the box").click()
    await expect(chat.box).to_have_value("First\nand more")
    await chat.is_steerable()

    await chat.say("Second", key="Control+Enter")
    await expect(chat.steer).to_contain_text("after the current step")
    await chat.box.fill("half typed")
    await chat.button("Edit").click()
    await expect(chat.box).to_have_value("Second\nhalf typed")

    await chat.say("Third")
    await expect(chat.steer).to_contain_text("Will be read")
    await chat.box.press("ArrowUp")
    await expect(chat.box).to_have_value("Third")
    await expect(chat.steer).to_have_count(0)
    await simulator.release("task")
    await chat.ends()
    assert (await simulator.task("task"))["user_messages"] == ["Why?"]


@pytest.mark.soak
async def test_a_returned_steer_goes_back_in_the_box_once_and_other_tabs_can_see_it(ask, simulator, open_tab):
    chat = await ask("long", hold="tool", reject_steers=True)
    await chat.say("Only EMEA")
    await expect(chat.steer).to_contain_text("Will be read")
    await simulator.release("task")
    await chat.ends()
    await expect(chat.box).to_have_value("Only EMEA")
    await chat.page.reload()
    await chat.ends()
    await expect(chat.box).to_have_value("Only EMEA")

    other = await open_tab(chat.url, chat.conversation)
    await other.shows("Not read")
    await other.button("Edit").click()
    await expect(other.box).to_have_value("Only EMEA")


@pytest.mark.soak
async def test_a_steer_that_cannot_be_sent_or_comes_too_late_goes_back_in_the_box(ask, simulator):
    chat = await ask("short", hold="tool")
    await chat.say("x" * 70_000)
    await expect(chat.alert).to_contain_text("64 KiB")
    await expect(chat.box).to_have_value("x" * 70_000)

    await chat.cut_off("**/steer")
    await chat.say("No network")
    await expect(chat.alert).to_contain_text("could not be reached")
    await expect(chat.box).to_have_value("No network")

    held = await chat.delay("**/steer")
    await chat.say("Too late")
    route = await held.get()
    await simulator.release("task")
    await chat.ends()
    await route.continue_()
    await expect(chat.box).to_have_value("Too late")


@pytest.mark.soak
async def test_a_steer_whose_reply_was_lost_is_pending_once_and_not_in_the_box(ask, simulator):
    chat = await ask("long", hold="tool")
    await chat.lose_replies("**/steer")
    for text in ("Again", "Again"):
        await chat.say(text)
    await expect(chat.steer.locator(".bubble")).to_have_text(["Again\nAgain"])

    # With no status either, the page cannot know what arrived, and a reload must not make it guess.
    await chat.deafen()
    await chat.cut_off(STATUS)
    async with chat.page.expect_event("requestfailed", lambda request: request.url.endswith("/steer")):
        await chat.say("Last")
    await expect(chat.steer.last).to_contain_text("Sending…")
    await chat.restore()
    await chat.page.reload()
    await expect(chat.steer.locator(".bubble")).to_have_text(["Again\nAgain\nLast"])
    await simulator.release("task")
    await chat.ends()
    await expect(chat.box).to_be_empty()
    await expect(chat.alert).to_have_count(0)
    assert (await simulator.task("task"))["user_messages"] == ["Why?", "Again\nAgain\nLast"]


@pytest.mark.soak
async def test_text_in_a_questions_card_outlives_a_reload_and_the_question(ask):
    chat = await ask("question")
    await chat.page.get_by_label("Your answer").fill("  Margin,\nI think")
    await chat.page.reload()
    await expect(chat.page.get_by_label("Your answer")).to_have_value("  Margin,\nI think")
    await chat.stop.click()
    await expect(chat.box).to_have_value("  Margin,\nI think")


@pytest.mark.soak
async def test_a_waiting_turn_takes_no_steer_and_keeps_its_endpoint(ask):
    chat = await ask("approval")
    await chat.is_("Awaiting your answer")
    await chat.page.locator("#connect").click()
    await expect(chat.page.get_by_label("Endpoint", exact=True)).to_be_disabled()
    await chat.connect({})
    for text in ("A quick one?", "Never mind", "Change me"):
        await chat.say(text)
    await expect(chat.queued).to_have_count(3)
    await chat.button("Remove").nth(1).click()
    await chat.box.press("ArrowUp")
    await expect(chat.box).to_have_value("Change me")
    await expect(chat.queued).to_have_count(1)
    await chat.page.reload()
    await expect(chat.queued).to_have_text(["A quick one?"])
    assert chat.sent("/steer$") == []

    await chat.button("Approve").click()
    await chat.ends(turns=2)
    await expect(chat.said).to_have_text(["Why?", "A quick one?"])
    await chat.page.locator("#connect").click()
    await expect(chat.page.get_by_label("Endpoint", exact=True)).to_be_enabled()


@pytest.mark.soak
async def test_a_message_for_a_conversation_that_another_app_made_busy_is_queued(ask, simulator):
    chat = await ask("short")
    await chat.ends()
    await chat.cut_off(LIST)
    conversation = chat.conversation
    await chat.api.start("From an app?", conversation=conversation, **scenario("short", "app", hold="tool"))
    await simulator.wait("app", "holding")
    await chat.say("Mine?")
    await expect(chat.said).to_have_text(["Why?", "From an app?"])
    await expect(chat.queued).to_have_text(["Mine?"])
    await expect(chat.alert).to_have_count(0)

    await chat.page.get_by_role("link", name="New conversation").click()
    await chat.page.reload()
    await chat.restore()
    await simulator.release("app")

    async def all_started():
        return len((await chat.api.get("/v1/responses"))["data"]) == 3

    await eventually(all_started)
    await chat.listed.click()
    await expect(chat.said).to_have_text(["Why?", "From an app?", "Mine?"])


@pytest.mark.soak
async def test_a_start_whose_reply_was_lost_is_not_run_twice(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.connect(scenario("short"))
    held = await chat.delay(START)
    await chat.say("Why?")
    route = await held.get()
    await route.fetch()
    await route.abort()
    await expect(chat.alert).to_contain_text("could not be reached")
    await chat.restore()
    await chat.page.reload()
    await chat.ends()
    await expect(chat.unsent).to_have_count(0)
    await expect(chat.said).to_have_text(["Why?"])
    assert len(chat.sent(START)) > 1
    assert (await simulator.task("task"))["requests"] == 1


@pytest.mark.soak
async def test_a_message_that_the_proxy_rejects_goes_back_in_the_box(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.connect({"tools": "none"})
    await chat.say("Why?")
    await expect(chat.alert).to_contain_text("tools")
    await expect(chat.box).to_have_value("Why?")
