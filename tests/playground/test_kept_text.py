"""Typed text reaches the agent in the way that it was meant, or comes back."""

import re

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, START
from tests.support import wire
from tests.support.api import scenario

pytestmark = pytest.mark.soak


async def test_a_question_asked_before_connecting_is_in_the_box_after_it(start_simulator, open_chat):
    chat = await open_chat(await start_simulator(tokens={"ada-1": "ada"}))
    await chat.say("A quick one?")
    await expect(chat.listed).to_contain_text("failed")
    await chat.failures.get_by_role("button", name="Connection").click()
    await chat.switch_to(token="ada-1")
    await expect(chat.box).to_have_value("A quick one?")
    await chat.box.press("Enter")
    await chat.shows(ANSWER_END)


async def test_a_token_that_makes_a_new_owner_warns_first_and_keeps_unsent_text(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.connect(scenario("approval"), token="ada-1")
    await chat.say("Why?")
    await chat.is_("Awaiting your answer")
    await chat.cut_off(START)
    await chat.say("Unsent")
    await expect(chat.unsent).to_have_count(1)
    await chat.box.fill("half typed")
    await chat.try_to_connect(token="ada-2")
    await expect(chat.verdict).to_contain_text("another owner")
    await chat.button("Cancel").click()
    await expect(chat.cards).to_have_count(1)

    await chat.switch_to(token="ada-2")
    await expect(chat.box).to_have_value("Unsent\nhalf typed")
    assert {each.headers["authorization"] for each in chat.sent(START)} == {"Bearer ada-1"}


@pytest.mark.parametrize("by", ["an option", "another tab", "the box"])
async def test_text_in_a_card_comes_back_when_something_else_answers(ask, by):
    chat = await ask("question")
    await chat.page.get_by_label("Your answer").fill("   ")
    await chat.button("Answer").click()
    await chat.page.get_by_label("Your answer").fill("Margin, I think")
    assert chat.sent("/answers$") == []
    if by == "an option":
        await chat.button("Bookings").click()
    elif by == "the box":
        await expect(chat.button("Reply")).to_be_visible()
        await chat.say("Bookings")
    else:
        turn = await chat.api.turn(await chat.turn_id())
        await chat.api.answer(turn["id"], turn["longtask"]["pending"][0]["id"], text="Bookings")
    await chat.shows('You answered: "Bookings"')
    await chat.ends()
    await expect(chat.box).to_have_value("Margin, I think")


async def test_a_reply_from_the_box_that_did_not_arrive_is_in_the_card(ask):
    chat = await ask("question")
    await expect(chat.button("Reply")).to_be_visible()
    await chat.cut_off("**/answers")
    await chat.say("Margin")
    await expect(chat.alert).to_contain_text("could not be reached")
    await chat.restore()
    await chat.page.reload()
    await expect(chat.page.get_by_label("Your answer")).to_have_value("Margin")
    await chat.button("Answer").click()
    await chat.shows('You answered: "Margin"')
    await expect(chat.box).to_be_empty()


async def test_a_correction_during_the_start_steers_that_turn(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.connect(scenario(hold="tool"))
    held = await chat.delay(START)
    await chat.say("Why?")
    route = await held.get()
    await chat.say("Only EMEA")
    await chat.shows("Will steer the turn once it has started")
    await route.continue_()
    await expect(chat.steer).to_contain_text("Will be read")
    await simulator.wait("task", "holding")
    await simulator.release("task")
    await chat.ends()
    await expect(chat.said).to_have_text(["Why?", "Only EMEA"])


async def test_a_correction_goes_back_with_a_start_that_is_refused(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.connect({"tools": "none"})
    held = await chat.delay(START)
    await chat.say("Why?")
    route = await held.get()
    await chat.say("Only EMEA")
    await route.continue_()
    await expect(chat.box).to_have_value("Why?\nOnly EMEA")
    assert len(chat.sent(START)) == 1


async def test_withdraw_leaves_a_newer_steer_that_was_still_being_sent(ask, simulator):
    chat = await ask("long", hold="tool")
    await chat.say("First")
    await expect(chat.button("Withdraw")).to_be_enabled()
    withdrawals = await chat.delay("**/steer/*")
    await chat.button("Withdraw").click()
    route = await withdrawals.get()
    await expect(chat.button("Withdraw")).to_have_count(0)
    async with chat.page.expect_response("**/steer"):
        await chat.say("Second")
    await route.continue_()
    await expect(chat.page.locator(".unread .bubble")).to_have_text("First")
    await expect(chat.steer).to_have_text([re.compile("^You: SecondWill be read")])
    await simulator.release("task")
    await chat.ends()
    assert (await simulator.task("task"))["user_messages"] == ["Why?", "Second"]


async def test_an_approvals_card_says_that_a_steer_was_not_read(agent, open_chat):
    chat = await open_chat(agent)
    await chat.say("Why?")
    call = await agent.next_call()
    await chat.say("Not to Bob")
    await expect(chat.steer).to_contain_text("Will be read")
    await call.finish(wire.approval())
    for _ in range(2):
        await expect(chat.cards).to_contain_text("The agent has not read “Not to Bob”")
        await expect(chat.box).to_have_value("Not to Bob")
        await chat.page.reload()


async def test_a_lost_reply_to_the_first_request_leaves_one_conversation(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.lose_replies("**/v1/conversations")
    await chat.say("A quick one?")
    await expect(chat.alert).to_contain_text("could not be reached")
    await chat.page.reload()
    await chat.ends()
    assert [each["id"] for each in (await chat.api.get("/v1/conversations"))["data"]] == [chat.conversation]
