"""What the list and the tab's title say of turns that the user is not looking at."""

import pytest
from playwright.async_api import expect

from tests.support import wire


@pytest.mark.parametrize(
    ("events", "title", "badge"),
    [
        ([wire.message("Done"), wire.DONE], "✓ Finished", ""),
        pytest.param([wire.approval(), wire.DONE], "● Awaiting you", "awaiting you", marks=pytest.mark.soak),
        ([wire.delta("Half a th")], "✕ Failed", "failed"),
    ],
)
@pytest.mark.soak
async def test_a_hidden_tab_tells_of_an_end_or_a_wait_until_it_is_seen(agent, open_chat, events, title, badge):
    chat = await open_chat(agent)
    await chat.say("<b>Why?")
    call = await agent.next_call()
    await expect(chat.listed).to_have_text("<b>Why?working")
    await chat.page.get_by_role("link", name="New conversation").click()
    await expect(chat.page).to_have_title("longtask-proxy")
    await chat.set_hidden(True)
    # A browser gives a hidden tab no frames.
    await chat.page.evaluate(
        "() => { window.nextFrame = requestAnimationFrame; requestAnimationFrame = (it) => (window.due = it); }"
    )
    await call.end(*events)
    await expect(chat.page).to_have_title(f"{title} · <b>Why? · longtask-proxy")

    await chat.page.evaluate("() => { requestAnimationFrame = nextFrame; due(); }")
    await chat.set_hidden(False)
    await expect(chat.page).to_have_title("longtask-proxy")
    await expect(chat.listed).to_have_text(f"<b>Why?{badge}")
