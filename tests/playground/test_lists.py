"""The list of conversations, and the chart of usage."""

import re
import time

import pytest
from playwright.async_api import expect

from tests.playground.chat import PHONE
from tests.support import wire

pytestmark = pytest.mark.soak


async def test_the_list_has_dates_and_a_waiting_conversation_however_old(ask):
    chat = await ask("approval")
    await chat.is_("Awaiting your answer")
    for _ in range(51):
        await chat.api.post("/v1/conversations")
    await expect(chat.button("Show older")).to_be_visible()
    await expect(chat.listed.first).to_have_text("Why?awaiting you")
    await expect(chat.page.locator("#summary")).to_have_text("1 awaiting you")
    await expect(chat.page.locator("#list time").first).to_have_text(re.compile(r"\d:\d\d"))
    await chat.page.clock.set_fixed_time(time.time() + 2 * 86400)
    await expect(chat.page.locator("#list time").first).to_have_text(re.compile(r"^[A-Z][a-z]{2} \d"))
    await chat.button("Approve").click()
    await chat.ends()
    await expect(chat.page.locator("#summary")).to_be_empty()


async def test_the_list_is_ordered_by_activity_and_searched_beyond_its_first_page(simulator, open_chat):
    chat = await open_chat(simulator)
    for title in ("Revenue in Köln, 100%", *(f"Other {number}" for number in range(51))):
        await chat.api.post("/v1/conversations", {"metadata": {"title": title}})
    await expect(chat.listed.first).to_have_text("Other 50")
    search = chat.page.get_by_role("searchbox")
    await search.fill("nothing & more")
    await expect(chat.page.get_by_text("No title has these words.")).to_be_visible()
    await search.fill(" köln REVENUE ")
    await chat.listed.click()
    await expect(chat.page.locator("#title")).to_have_text("Revenue in Köln, 100%")
    await chat.say("A quick one?")
    await chat.ends()
    await search.fill("")
    await expect(chat.listed).to_have_count(50)
    await expect(chat.listed.first).to_have_text("Revenue in Köln, 100%")


async def test_usage_is_a_chart_by_day_and_by_route_or_owner(agent, start_proxy, open_tab):
    auth = {"identity": "header", "header": "X-User", "trusted_proxies": ["127.0.0.1"], "admins": ["amy"]}
    api = await start_proxy(agent, name="sales", match="s", auth=auth, routes=[{"name": "hr", "upstream": agent.url}])
    for user, model, tokens in [("ada", "s", 1000), ("ada", "h", 200), ("<b>bob", "s", 30)]:
        stream = await api.using(X_User=user).stream(model=model, background=True)
        usage = {"input_tokens": tokens, "output_tokens": 1}
        await (await agent.next_call()).finish(wire.message("Done"), wire.completed(usage=usage))
        await stream.rest()
    chat = await open_tab(api.url, "activity", extra_http_headers={"X-User": "amy"}, **PHONE)
    totals = chat.page.get_by_role("list", name="Totals").get_by_role("listitem")
    await chat.page.get_by_text("Usage in the last 30 days").tap()
    await expect(totals).to_have_text(["sales 2 turns", "hr 1 turn"])
    await chat.page.get_by_label("Count").select_option("Tokens")
    await chat.page.get_by_label("Split by").select_option("Owner")
    await expect(totals).to_have_text(["ada 1,202 tokens", "<b>bob 31 tokens"])
    await expect(chat.page.locator(".bars").get_by_role("img").last).to_have_accessible_name(
        re.compile("bob 31 tokens")
    )
    ada, bob = [await chat.page.locator(f".bars .series-{each}").first.bounding_box() for each in (0, 1)]
    assert ada["height"] > 20 * bob["height"]
    await chat.is_accessible()
