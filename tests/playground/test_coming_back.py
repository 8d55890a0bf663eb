"""Reloads, lost connections, other tabs, the list, and a conversation that is gone."""

import re
import time

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, ENDPOINT, LIST, START, STATUS, STREAM
from tests.support.api import scenario


@pytest.mark.soak
async def test_a_reload_in_mid_text_and_a_second_tab_show_the_same_turn(ask, simulator, open_tab):
    chat = await ask("long", hold=["text:2", "tool:3"])
    await chat.shows("EMEA is the only")
    await chat.box.fill("half typed")
    await chat.page.reload()
    other = await open_tab(chat.url, chat.conversation)
    for tab in (chat, other):
        await expect(tab.messages.last).to_have_text("EMEA is the only region that shrank. I'll")
        await expect(tab.tool_states).to_have_text(["done", "done"])
    await expect(chat.box).to_have_value("half typed")
    await simulator.release("task")
    await expect(chat.tool_states).to_have_count(5)
    await chat.page.reload()
    for tab in (chat, other):
        await expect(tab.page.locator(".marks i")).to_have_class(["done", "done", "checkpoint"] * 2 + ["running"])
    await simulator.release("task")
    for tab in (chat, other):
        await tab.ends()
        await expect(tab.messages).to_have_count(8)

    await other.say("A quick one?")
    for tab in (chat, other):
        await tab.ends(turns=2)
    assert await chat.rows() == await other.rows()


@pytest.mark.soak
async def test_back_from_the_background_it_asks_for_the_status_and_follows_on_from_its_cursor(ask, simulator):
    chat = await ask("long", hold=["text", "tool:3"])
    await chat.shows("I'll start by")
    async with chat.page.expect_event("requestfailed", lambda request: STREAM.search(request.url)):
        await chat.set_hidden(True)
    await simulator.release("task")
    await simulator.wait("task", "holding")
    asked = len(chat.sent(STATUS))
    await chat.set_hidden(False)
    await expect(chat.tool_states).to_have_text(["done"] * 4 + ["running"])
    await expect(chat.messages.first).to_have_text("I'll start by finding the tables that hold orders and revenue.")
    assert len(chat.sent(STATUS)) > asked
    assert re.search(r"starting_after=[1-9]", chat.sent(STREAM)[-1].url)


@pytest.mark.soak
async def test_a_waiting_turn_is_picked_up_after_the_proxy_restarts(ask, simulator, start_proxy):
    chat = await ask("approval")
    await expect(chat.cards).to_have_count(1)
    await chat.api.shut_down()
    await chat.is_("Connection lost. Reconnecting…")
    await start_proxy(simulator, endpoint=ENDPOINT, server={"port": int(chat.url.rpartition(":")[2])})
    await chat.is_("Awaiting your answer")
    await chat.button("Approve").click()
    await chat.shows(ANSWER_END)
    await expect(chat.messages).to_have_count(4)
    assert re.search(r"starting_after=[1-9]", chat.sent(STREAM)[-1].url)


@pytest.mark.soak
async def test_a_list_that_calls_a_live_turn_idle_is_believed_after_ten_silent_seconds(simulator, open_chat):
    chat = await open_chat(simulator)
    now = time.time()
    await chat.page.clock.set_fixed_time(now)
    await chat.connect(scenario(hold="tool"))
    await chat.say("Why?")
    await expect(chat.tool_states).to_have_text(["running"])
    await chat.say("Only EMEA")
    await expect(chat.steer).to_contain_text("Will be read")
    await chat.deafen()
    await simulator.release("task")
    await (await chat.api.resume(await chat.turn_id())).rest()

    await chat.page.clock.set_fixed_time(now + 9)
    asked = len(chat.sent(STATUS))
    await chat.page.unroute(LIST)
    await expect(chat.listed).to_have_text("Why?")
    await chat.is_("Working")
    assert len(chat.sent(STATUS)) == asked
    await chat.page.clock.set_fixed_time(now + 10)
    await chat.ends()
    # The stream never told of the steer, so its place comes from the transcript.
    await expect(chat.page.locator(".rows > *").nth(5)).to_contain_text("You: Only EMEA")


@pytest.mark.soak
async def test_the_list_shows_each_state_and_doubts_it_after_three_failed_refreshes(simulator, open_chat):
    chat = await open_chat(simulator, clock=True, stall_after=0.3)
    for title, name, hold in [("A", "short", []), ("B", "approval", []), ("C", "long", "step"), ("D", "long", "tool")]:
        created = await chat.api.post("/v1/conversations", {"metadata": {"title": title}})
        hold_it = {"longtask": {"approvals": "hold"}}
        await chat.api.start(conversation=created["id"], **hold_it, **scenario(name, title, hold=hold))
    await expect(chat.listed).to_have_text(["Dworking", "Csilent", "Bawaiting you", "A"])
    await expect(chat.page.locator("#summary")).to_have_text("1 working · 1 silent · 1 awaiting you")

    held = await chat.delay(LIST)

    async def next_refresh():
        await chat.pass_time(3)
        return await held.get()

    for _ in range(2):
        await (await next_refresh()).abort()
    third = await next_refresh()
    await expect(chat.listed.first).to_have_text("Dworking")
    await third.abort()
    await expect(chat.listed).to_have_text(["Dworking (uncertain)", "Csilent (uncertain)", "Bawaiting you", "A"])
    await (await next_refresh()).continue_()
    await expect(chat.listed.first).to_have_text("Dworking")


@pytest.fixture
async def gone(ask):
    chat = await ask("short")
    await chat.ends()
    await chat.cut_off(LIST)
    await chat.api.delete(f"/v1/conversations/{chat.conversation}")
    await chat.say("And by product?")
    await expect(chat.alert.get_by_role("button")).to_have_text(["Continue in new", "New thread", "Cancel"])
    await expect(chat.unsent).to_have_text(["And by product?"])
    assert [each.post_data_json["input"] for each in chat.sent(START)] == ["Why?", *["And by product?"] * 2]
    return chat


@pytest.mark.soak
async def test_continue_in_new_takes_the_messages_along(gone, simulator):
    old = gone.conversation
    await gone.button("Continue in new").click()
    await gone.restore()
    await gone.ends(turns=2)
    await expect(gone.said).to_have_text(["Why?", "And by product?"])
    await expect(gone.failures).to_have_count(0)
    assert gone.conversation not in ("", old)
    assert (await simulator.task("task"))["user_messages"] == ["Why?", "And by product?"]


@pytest.mark.soak
@pytest.mark.parametrize(("choice", "turns"), [("New thread", 0), ("Cancel", 1)])
async def test_the_other_choices_put_the_text_in_the_box(gone, choice, turns):
    await gone.button(choice).click()
    await expect(gone.box).to_have_value("And by product?")
    await expect(gone.alert).to_have_count(0)
    await expect(gone.turns).to_have_count(turns)


@pytest.mark.soak
async def test_genie_takes_a_conversation_from_another_agent_and_one_that_is_continued_in_new(simulator, open_chat):
    genie = {"name": "genie", "match": "sales", "upstream": simulator.url, "agent": "genie"}
    chat = await open_chat(simulator, match="mas-*", routes=[genie])
    await chat.say("A quick one?")
    await chat.ends()
    await chat.connect(endpoint="sales")
    await chat.say("A quick summary")
    await chat.ends(turns=2)
    await expect(chat.page.locator(".query")).to_have_count(1)

    await chat.api.delete(f"/v1/conversations/{chat.conversation}")
    await chat.button("Continue in new").click()
    await chat.ends()
    await chat.say("A quick recap")
    await chat.ends(turns=2)
    await expect(chat.page.locator(".query")).to_have_count(1)
    await expect(chat.failures.or_(chat.alert)).to_have_count(0)
