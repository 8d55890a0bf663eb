"""The page says what is so, also where that is awkward."""

import asyncio
import re
import time

import pytest
from playwright.async_api import expect

from tests.playground.chat import CLIPBOARD, ENDPOINT, colour
from tests.support import wire

pytestmark = pytest.mark.soak


async def test_it_is_not_ready_while_offline(agent, open_chat):
    chat = await open_chat(agent)
    await chat.is_("Ready")
    await chat.page.context.set_offline(True)
    await chat.is_("Not connected")
    await chat.page.context.set_offline(False)
    await chat.is_("Ready")


async def test_a_long_tool_shows_its_time_and_the_limit_and_can_be_checked(ask, simulator):
    chat = await ask("long", hold="tool")
    note = chat.page.locator(".long-tool")
    await expect(chat.tool_states).to_have_text(["running"])
    await expect(note).to_have_count(0)
    await chat.page.clock.set_fixed_time(time.time() + 12 * 60 + 1)
    await chat.page.reload()
    await expect(note).to_contain_text("search_catalog has been running for at least 12 minutes")
    await expect(note).to_contain_text("gives up when the agent has sent nothing for 15 minutes")
    await chat.is_("Working")
    await chat.button("Check").click()
    await expect(note).to_contain_text("still running")
    await simulator.release("task")
    await chat.ends()
    await expect(note).to_have_count(0)


async def test_a_querys_table_hides_only_its_own_repeat(agent, open_chat):
    chat = await open_chat(agent)
    query = {"sql": "SELECT 1", "columns": ["region", "revenue"], "preview_rows": [["EMEA", "1200.5"]]}
    tables = ["| region | revenue |\n|-|-|\n| EMEA | $1,200.50 |", "| region | target |\n|-|-|\n| EMEA | 1500 |"]
    parts = [{"type": "output_text", "text": text, "metadata": query} for text in tables]
    await chat.say("Why?")
    await (await agent.next_call()).finish(wire.done(wire.message_item("") | {"content": parts}))
    await expect(chat.page.locator(".prose")).to_have_count(2)
    await expect(chat.page.locator(".prose table")).to_have_text([re.compile("target")])


async def test_checkpoint_marks_outlive_a_reload(ask):
    chat = await ask("long")
    for _ in range(2):
        await chat.ends()
        await expect(chat.page.locator(".marks i")).to_have_class((["done", "done", "checkpoint"] * 3)[:-1])
        await chat.page.reload()


async def test_a_tool_that_was_approved_and_then_stopped_is_shown_as_not_run(ask):
    chat = await ask("approval", approvals=2)
    await chat.button("Approve").first.click()
    await expect(chat.cards).to_have_count(1)
    await chat.stop.click()
    for _ in range(2):
        await expect(chat.tool_states).to_have_text(["done", "done", "approved, not run", "not approved"])
        await chat.page.reload()
    await chat.button("Continue").click()
    await chat.shows("You approved publishing page 1")


async def test_a_graceful_restart_does_not_blame_a_good_token(agent, open_chat, start_proxy):
    chat = await open_chat(agent, server={"drain": 100})
    await chat.cut_off("**/serving-endpoints")
    await chat.connect(token="ada-1")
    await chat.say("Why?")
    call = await agent.next_call()
    await call.send(*wire.step())
    await expect(chat.tool_states).to_have_text(["done"])
    leaving = asyncio.create_task(chat.api.proxy.drain())
    await chat.api.get("/readyz", expect=503)
    await call.finish(wire.checkpoint())
    await leaving
    await chat.api.shut_down()
    await chat.is_("Connection lost. Reconnecting…")
    await expect(chat.alert).to_have_count(0)

    port = int(chat.url.rpartition(":")[2])
    await start_proxy(agent, endpoint=ENDPOINT, server={"port": port})
    call = await agent.next_call()
    await chat.is_("Waiting for the proxy to pick the turn up again")
    await expect(chat.alert).to_have_count(0)
    await call.finish(wire.message("Done"))
    await chat.ends()


async def test_a_late_steer_leaves_the_suggestions(ask, simulator):
    chat = await ask("suggestions", hold="tool")
    await chat.say("Only EMEA")
    await expect(chat.steer).to_contain_text("Will be read")
    await simulator.release("task")
    await chat.shows("still stand")
    await expect(chat.page.get_by_role("group", name="Suggestions").get_by_role("button")).to_have_count(3)


async def test_commentary_is_lighter_than_the_answer_and_copy_takes_the_answer_alone(agent, open_chat):
    chat = await open_chat(agent, device=CLIPBOARD)
    commentary = chat.page.locator(".commentary")
    await chat.say("Why?")
    call = await agent.next_call()
    await call.send(wire.message("Let me look.", "m1"), *wire.step(), wire.message("Nearly there.", "m2"))
    await expect(chat.messages).to_have_count(2)
    await expect(commentary).to_have_text(["Let me look."])
    aside = wire.done(wire.message_item("One moment.", "m3") | {"phase": "commentary"})
    thought = wire.done({"type": "reasoning", "id": "r1", "summary": []})
    await call.finish(aside, thought, wire.message("Because **EMEA** shrank.", "m4"))
    for _ in range(2):
        await expect(commentary).to_have_text(["Let me look.", "Nearly there.", "One moment."])
        assert sum(await colour(commentary.first)) > sum(await colour(chat.messages.last)) + 100
        assert await chat.copied() == "Because **EMEA** shrank."
        await chat.page.reload()
