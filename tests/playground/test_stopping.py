"""Stop, and the block after a Stop that did not arrive."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, ENDPOINT, START, STATUS, is_red
from tests.support.api import scenario


async def test_a_turn_outlives_a_reload_in_mid_text_and_is_stopped_and_continued(ask, simulator):
    chat = await ask("short", hold="text")
    await expect(chat.messages).to_have_count(1)
    await chat.box.fill("half typed")
    await chat.page.reload()
    await chat.is_("Working")
    await expect(chat.messages).to_have_count(1)
    await expect(chat.box).to_have_value("half typed")
    await chat.stop.click()
    await simulator.wait("task", "closed")
    await expect(chat.failures).to_contain_text("This answer was stopped")
    await expect(chat.messages).to_have_count(1)

    await chat.button("Continue").click()
    await chat.shows(ANSWER_END)
    await chat.ends(turns=2)
    await expect(chat.button("Continue")).to_have_count(0)


@pytest.mark.soak
async def test_stop_dims_at_once_keeps_the_text_and_stops_both_tabs(ask, simulator, open_tab):
    chat = await ask("long", hold="text")
    other = await open_tab(chat.url, chat.conversation)
    await other.shows("I'll start by")
    held = await chat.delay("**/cancel")
    await chat.stop.click()
    await expect(chat.stop).to_be_disabled()
    await (await held.get()).continue_()
    await simulator.wait("task", "closed")
    for tab in (chat, other):
        await tab.ends()
        await tab.shows("I'll start by")
        await expect(tab.failures).to_contain_text("This answer was stopped")
        await expect(tab.stop).to_be_hidden()
    assert await chat.rows() == await other.rows()


@pytest.mark.soak
@pytest.mark.parametrize("in_time", [True, False])
async def test_stop_waits_three_seconds_for_the_turns_id(simulator, open_chat, in_time):
    chat = await open_chat(simulator, clock=True)
    await chat.connect(scenario(hold="headers"))
    held = await chat.delay(START)
    await chat.say("Why?")
    route = await held.get()
    await expect(chat.stop).to_be_enabled()
    await chat.freeze_clock()
    await chat.stop.dispatch_event("click")
    await chat.pass_time(2.9)
    await chat.is_("Stopping…")
    if not in_time:
        await chat.page.clock.run_for(200)
        await chat.is_("Ready")
        await expect(chat.box).to_have_value("Why?")
    async with chat.page.expect_request("**/cancel"):
        await route.continue_()
    await chat.page.clock.resume()
    await expect(chat.failures).to_contain_text("This answer was stopped")
    await expect(chat.said).to_have_text(["Why?"])
    await expect(chat.box).to_be_empty()


@pytest.mark.soak
@pytest.mark.parametrize("status", ["running", "ended", "no answer"])
async def test_a_stop_with_no_reply_in_20_seconds_blocks_unless_the_turn_has_ended(ask, status):
    chat = await ask("long", {"clock": True}, hold="tool")
    await chat.deafen()
    held = await chat.delay("**/cancel")
    await chat.stop.click()
    await held.get()
    if status == "ended":
        await chat.api.stop(await chat.turn_id())
    elif status == "no answer":
        await chat.delay(STATUS)
    await chat.pass_time(20)
    if status == "ended":
        await chat.shows("This answer was stopped")
        await expect(chat.button("Unlock")).to_have_count(0)
    else:
        await chat.is_("thread blocked")
        await chat.pass_time(60)
        await chat.button("Unlock").click()
        await chat.is_("Stop is not confirmed yet")


@pytest.fixture
async def blocked(ask):
    chat = await ask("long", hold="tool")
    await chat.connect(scenario("short", "next"))
    await chat.cut_off("**/cancel")
    await chat.stop.click()
    await chat.is_("thread blocked")
    await chat.say("Next?")
    await expect(chat.unsent).to_have_text(["Next?"])
    return chat


@pytest.mark.soak
async def test_a_block_holds_one_conversation_until_its_turn_is_confirmed_ended(blocked, simulator):
    chat = blocked
    assert await is_red(chat.status)
    assert chat.sent("/steer$") == []
    await chat.page.get_by_role("link", name="New conversation").click()
    await chat.is_("Ready")
    await chat.say("Elsewhere?")
    await chat.ends()
    await expect(chat.alert).to_have_count(0)
    await chat.page.go_back()
    await chat.is_("thread blocked")

    await simulator.release("task")
    await chat.ends(turns=2)
    await expect(chat.said).to_have_text(["Why?", "Next?"])
    await expect(chat.alert).to_have_count(0)


@pytest.mark.soak
async def test_unlock_needs_no_network_and_sends_the_queue(blocked):
    chat = blocked
    await chat.deafen()
    await chat.cut_off("**/v1/**")
    await chat.api.stop(await chat.turn_id())
    async with chat.page.expect_request(START):
        await chat.button("Unlock").click()
    await chat.is_("Stop is not confirmed yet")
    await expect(chat.button("Unlock")).to_have_count(0)
    await expect(chat.unsent).to_have_text(["Next?"])
    await chat.restore()
    await chat.ends(turns=2)
    await expect(chat.said).to_have_text(["Why?", "Next?"])
    await expect(chat.turns.first).to_contain_text("This answer was stopped")


@pytest.mark.soak
async def test_after_unlock_a_turn_that_still_runs_comes_back_and_the_queue_waits(blocked, simulator):
    chat = blocked
    async with chat.page.expect_response(START) as refusal:
        await chat.button("Unlock").click()
    assert (await refusal.value).status == 409
    await chat.is_steerable()
    await expect(chat.unsent).to_have_text(["Next?"])
    await simulator.release("task")
    await chat.ends(turns=2)


@pytest.mark.soak
async def test_a_new_turn_lifts_the_block(blocked, simulator):
    chat = blocked
    await chat.deafen()
    await chat.api.stop(await chat.turn_id())
    await chat.api.start("From an app?", conversation=chat.conversation, **scenario(task="app", hold="tool:2"))
    await simulator.wait("app", "holding")
    await chat.page.evaluate("dispatchEvent(new Event('online'))")
    await chat.is_("Working")
    await expect(chat.said).to_have_text(["Why?", "From an app?"])


@pytest.mark.soak
async def test_a_stop_outlives_a_reload_and_is_delivered_from_another_conversation(blocked, simulator):
    chat = blocked
    await chat.page.reload()
    await chat.is_("thread blocked")
    await expect(chat.unsent).to_have_text(["Next?"])
    await chat.page.get_by_role("link", name="New conversation").click()
    await chat.page.reload()
    await chat.is_("Ready")
    await chat.restore()
    await simulator.wait("task", "closed")
    await chat.listed.click()
    await expect(chat.said).to_have_text(["Why?", "Next?"])


@pytest.mark.soak
@pytest.mark.parametrize("unlock", [False, True])
async def test_a_stop_pressed_while_the_proxy_is_down_arrives_after_its_restart(ask, simulator, start_proxy, unlock):
    chat = await ask("approval")
    await expect(chat.cards).to_have_count(1)
    await chat.connect(scenario("short", "next"))
    await chat.api.shut_down()
    await chat.stop.click()
    await chat.is_("thread blocked")
    await chat.say("Next?")
    if unlock:
        await chat.button("Unlock").click()
    await start_proxy(simulator, endpoint=ENDPOINT, server={"port": int(chat.url.rpartition(":")[2])})
    await chat.ends(turns=2)
    await expect(chat.turns.first).to_contain_text("This answer was stopped")
    await expect(chat.turns.last).to_contain_text(ANSWER_END)
    await expect(chat.alert).to_have_count(0)


@pytest.mark.soak
async def test_a_stopped_start_whose_reply_was_lost_is_stopped_when_its_turn_shows(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.connect(scenario(hold="tool"))
    held = await chat.delay(START)
    await chat.say("Why?")
    route = await held.get()
    await chat.stop.click()
    await route.fetch()
    await route.abort()
    await expect(chat.failures).to_contain_text("This answer was stopped")
    await expect(chat.box).to_be_empty()


@pytest.mark.soak
async def test_a_stop_that_the_proxy_refuses_blocks_nothing_but_a_gateways_error_does(ask):
    chat = await ask("long", hold="tool")
    held = await chat.delay("**/cancel")
    await chat.stop.click()
    route = await held.get()
    await route.fulfill(response=await route.fetch(headers={"Origin": "http://localhost:1"}))
    await expect(chat.alert).to_contain_text("Origin")
    await chat.is_("Working")
    await chat.stop.click()
    await (await held.get()).fulfill(status=502, body="Bad Gateway")
    await chat.is_("thread blocked")
    # As the proxy answers until it has stored the Stop.
    await (await held.get()).fulfill(status=503, json={"error": {"code": "store_unavailable", "message": "Not yet."}})
    again = await held.get()
    await chat.is_("thread blocked")
    await again.continue_()
    await expect(chat.failures).to_contain_text("This answer was stopped")
