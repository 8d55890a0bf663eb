"""An action hits what it was aimed at, and only once."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, PHONE
from tests.support import wire


async def test_a_second_press_misses_the_card_that_slid_under_the_pointer(agent, open_chat):
    chat = await open_chat(agent, clock=True)
    await chat.say("Why?")
    await (await agent.next_call()).finish(wire.approval("ap1"), wire.approval("ap2"))
    await expect(chat.cards).to_have_count(2)
    await chat.button("Approve").first.click(trial=True)
    place = await chat.button("Approve").first.bounding_box()
    await chat.freeze_clock()
    async with chat.page.expect_response("**/answers") as answered:
        await chat.press_at(place)
    await (await answered.value).finished()
    await chat.draws(chat.cards, count=1)
    assert await chat.button("Approve").bounding_box() == place
    await chat.page.clock.run_for(900)
    await chat.press_at(place)
    await chat.page.clock.resume()
    await chat.button("Deny").click()

    call = await agent.next_call()
    assert [item["approve"] for item in call.history if "approve" in item] == [True, False]
    assert len(chat.sent("/answers$")) == 2
    await call.finish(wire.message("Sent one."))
    await chat.shows("Sent one.")


@pytest.mark.soak
async def test_a_tap_misses_a_card_that_another_tab_made_slide_and_a_button_that_took_anothers_place(agent, open_chat):
    chat = await open_chat(agent, clock=True, device=PHONE)
    await chat.say("Why?", key="Control+Enter")
    await (await agent.next_call()).finish(wire.approval("ap1"), wire.approval("ap2"))
    await expect(chat.cards).to_have_count(2)
    for text in ("One", "Two"):
        await chat.say(text, key="Control+Enter")
    await expect(chat.queued).to_have_count(2)
    await expect(chat.button("Remove").last).to_be_enabled()
    await chat.freeze_clock()
    await chat.tap_at(await chat.button("Remove").last.bounding_box())
    await chat.draws(chat.queued, count=1)
    await chat.tap_at(await chat.button("Remove").bounding_box())

    await chat.page.clock.run_for(1100)
    turn = await chat.api.turn(await chat.turn_id())
    await chat.api.answer(turn["id"], turn["longtask"]["pending"][1]["id"], approve=False)
    await chat.draws(chat.cards, count=1)
    await chat.tap_at(await chat.button("Approve").bounding_box())
    await chat.page.clock.resume()
    await expect(chat.button("Approve")).to_be_enabled()
    await expect(chat.queued).to_have_text(["One"])
    assert chat.sent("/answers$") == []


async def test_a_failures_action_runs_once_and_is_gone_also_after_a_reload(ask, simulator):
    chat = await ask("timeout")
    async with chat.page.expect_request("**/resend") as pressed:
        await chat.button("Resend").click()
    for _ in range(2):
        await chat.ends(turns=2)
        await expect(chat.turns.last).to_contain_text(ANSWER_END)
        await expect(chat.failures).to_contain_text("Taken up below")
        await expect(chat.failures.get_by_role("button")).to_have_count(0)
        await chat.page.reload()

    # What a tab that has heard nothing yet would send.
    request = await pressed.value
    again = await (await chat.page.request.fetch(request)).json()
    assert again["id"] == await chat.turn_id() and again["status"] == "completed"


async def test_a_dialog_names_its_conversation_and_keeps_to_it_after_back(agent, open_chat):
    chat = await open_chat(agent)
    dialog = chat.page.get_by_role("dialog")
    title = chat.page.locator("#title")
    keep, junk = [await chat.api.post("/v1/conversations", {"metadata": {"title": each}}) for each in ("KEEP", "JUNK")]
    await chat.visit(keep["id"])
    await chat.visit(junk["id"])
    await expect(title).to_have_text("JUNK")

    await chat.button("Rename conversation").click()
    await chat.page.go_back()
    await expect(title).to_have_text("KEEP")
    await expect(dialog).to_have_accessible_name("Rename “JUNK”")
    await dialog.get_by_label("Title").fill("OLD")
    await chat.page.keyboard.press("Enter")
    await expect(chat.listed.filter(has_text="OLD")).to_have_attribute("href", f"#{junk['id']}")

    await chat.page.go_forward()
    await expect(title).to_have_text("OLD")
    await chat.button("Delete conversation").click()
    await chat.page.go_back()
    await expect(title).to_have_text("KEEP")
    await expect(dialog).to_have_accessible_name("Delete “OLD”?")
    held = await chat.delay(f"**/conversations/{junk['id']}")
    await chat.button("Delete").click()
    # A slow Delete leaves her where she is typing.
    await chat.box.fill("half typed")
    await (await held.get()).continue_()
    await expect(chat.listed).to_have_text(["KEEP"])
    await expect(title).to_have_text("KEEP")
    await expect(chat.box).to_have_value("half typed")


@pytest.mark.soak
async def test_continue_on_an_older_turn_names_its_task_and_uses_up_that_button_alone(agent, open_chat):
    chat = await open_chat(agent)
    for count, text in enumerate(("Write the report", "What time is it?"), 1):
        await chat.say(text)
        await agent.next_call()
        await chat.stop.click()
        await expect(chat.failures).to_have_count(count)
    await chat.button("Continue").first.click()
    call = await agent.next_call()
    assert wire.texts(call.history)[-1].endswith("Write the report")
    await call.finish(wire.message("Written."))
    await chat.ends(turns=3)
    await chat.page.reload()
    await expect(chat.failures).to_contain_text(["Taken up below", "Continue"])


@pytest.mark.soak
async def test_a_second_press_on_stop_spares_the_next_message(agent, open_chat):
    chat = await open_chat(agent, clock=True)
    await chat.say("Why?")
    await (await agent.next_call()).finish(wire.approval())
    await expect(chat.cards).to_have_count(1)
    held = await chat.delay("**/cancel")
    await chat.freeze_clock()
    await chat.press_at(await chat.stop.bounding_box())
    await chat.say("Next?")
    await (await held.get()).continue_()
    call = await agent.next_call()
    await chat.draws(chat.turns, count=2)
    await chat.press_at(await chat.stop.bounding_box())
    await chat.page.clock.resume()
    await call.finish(wire.message("Here."))
    await chat.ends(turns=2)
    assert len(chat.sent("/cancel$")) == 1
