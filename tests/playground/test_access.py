"""The keyboard's way through the page, and what axe-core finds in it."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import PHONE
from tests.support import wire

NAME_IN_FOCUS = "document.activeElement.ariaLabel ?? document.activeElement.textContent"


async def tab_through(chat, count):
    names = []
    for _ in range(count):
        await chat.page.keyboard.press("Tab")
        names.append(await chat.page.evaluate(NAME_IN_FOCUS))
    return names


@pytest.mark.soak
async def test_tab_reaches_every_control_in_the_order_of_the_page(agent, open_chat):
    chat = await open_chat(agent)
    await chat.say("Why?")
    await (await agent.next_call()).finish(wire.message("May I?"), wire.approval())
    await expect(chat.listed).to_have_text("Why?awaiting you")
    await chat.is_("Awaiting your answer")
    await chat.box.fill("Later")
    await chat.page.get_by_role("link", name="New conversation").focus()
    assert await tab_through(chat, 13) == [
        *["Activity", "Search titles", "Why?awaiting you", "Rename conversation", "mas-test"],
        *["Transcript", "sendwaiting", "Raw text", "Approve", "Deny"],
        *["Message", "Stop", "Queue"],
    ]
    await chat.stop.press("Enter")
    await expect(chat.box).to_be_focused()

    await chat.page.set_viewport_size(PHONE["viewport"])
    await chat.button("Conversations").press("Enter")
    assert (await tab_through(chat, 3))[2].startswith("Why?")
    await chat.page.keyboard.press("Escape")
    await expect(chat.button("Conversations")).to_be_focused()


@pytest.mark.soak
@pytest.mark.parametrize("device", [{}, PHONE], ids=["light desktop", "dark phone"])
async def test_axe_finds_nothing_in_a_busy_page_or_in_the_dialog(agent, open_chat, device):
    chat = await open_chat(agent, device=device)
    await chat.cut_off("**/caller")
    await chat.try_to_connect(token="new")
    await expect(chat.verdict).to_contain_text("Nothing was saved")
    await chat.is_accessible()
    await chat.button("Cancel").click()

    await chat.say("Why?", key="Control+Enter")
    answer = f"## Title\n\n```\n{'wide ' * 80}\n```\n\n| a |\n|---|\n| {'x' * 200} |\n\n[link](https://example.com)"
    await (await agent.next_call()).end(*wire.step(output="line\n" * 90), wire.message(answer), wire.call("c2"))
    await chat.ends()
    await chat.page.locator(".tool summary").first.click()
    await chat.say("And now?", key="Control+Enter")
    question = wire.call("q1", "ask_user", '{"question": "Which?", "options": ["This", "That"]}')
    await (await agent.next_call()).finish(wire.approval("ap1"), wire.approval("ap2"), question)
    await expect(chat.cards).to_have_count(3)
    await chat.cut_off("**/cancel")
    await chat.stop.click()
    await chat.is_("thread blocked")
    await chat.say("Queued", key="Control+Enter")
    await chat.rows()
    await chat.is_accessible()
