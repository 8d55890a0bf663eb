"""The Activity view: whose turns it lists, its filters, a turn's segments, and Stop."""

import re

import pytest
from playwright.async_api import expect

from tests.playground.chat import CLIPBOARD, PHONE, is_red
from tests.support import wire
from tests.support.api import scenario

BOB = "<b>bob"
AUTH = {"identity": "header", "header": "X-User", "trusted_proxies": ["127.0.0.1"]}
ROLES = {"admins": ["amy"], "operators": ["olga"]}
TURNS = re.compile(r"/v1/responses\?")


@pytest.fixture
def visit_as(simulator, start_proxy, open_tab):
    """Ada has a turn that finished, one that failed and one that waits. Bob has one that runs."""

    async def visit(user, **device):
        api = await start_proxy(simulator, name="sales", endpoint="mas", auth=AUTH | ROLES)
        ada, bob = api.using(X_User="ada"), api.using(X_User=BOB)
        for owner, title, name, hold in [(ada, "Publish", "approval", []), (bob, "Report", "long", "tool:2")]:
            created = await owner.post("/v1/conversations", {"metadata": {"title": title}})
            held = {"conversation": created["id"], "longtask": {"approvals": "hold"}}
            await owner.start(**held, **scenario(name, title, hold=hold))
        for name in ("short", "error"):
            await (await ada.stream(**scenario(name, name))).rest()
        await simulator.wait("Report", "holding")
        chat = await open_tab(api.url, "activity", extra_http_headers={"X-User": user}, **device)
        chat.api = api
        return chat

    return visit


@pytest.mark.soak
async def test_a_user_sees_her_own_turns_and_filters_them(visit_as):
    chat = await visit_as("ada")
    page = chat.page
    await expect(chat.lines).to_have_text(
        [
            re.compile(r"^waitingPublishfor an answerOwner adaRoute salesAge \d+ sTokens "),
            re.compile(r"^failedWhy\?agent_errorOwner ada"),
        ]
    )
    await expect(page.locator("#filters").get_by_label("Owner")).to_be_hidden()
    await page.get_by_label("State").select_option("Any")
    await page.get_by_label("Started").select_option("Last hour")
    await expect(chat.lines).to_have_count(3)
    await page.get_by_label("Failure code").select_option("agent_error")
    await page.reload()
    await expect(chat.lines).to_contain_text(["failed"])
    await expect(chat.lines).to_have_count(1)

    await expect(page.locator("#filters").get_by_label("Route").get_by_role("option")).to_have_text(["Any", "sales"])
    await chat.button("Clear").click()
    await chat.lines.filter(has_text="Publish").click()
    await page.get_by_role("link", name="Open the conversation").click()
    await chat.button("Approve").click()
    await chat.ends()
    await page.go_back()
    await expect(chat.lines).to_contain_text(["finishedPublish", "failed"])

    await chat.cut_off(TURNS)
    await page.evaluate("dispatchEvent(new Event('online'))")
    await expect(chat.alert).to_contain_text("not up to date")
    await expect(chat.lines).to_have_count(2)


@pytest.mark.soak
async def test_an_admin_reads_everyones_turns_and_is_offered_nothing_else(visit_as):
    chat = await visit_as("amy")
    await expect(chat.lines).to_have_count(3)
    await expect(chat.lines.locator(".name")).to_have_text(["Why?"] * 3)
    await chat.page.locator("#filters").get_by_label("Owner").fill(" AD")
    await chat.lines.filter(has_text="waiting").click()
    await expect(chat.lines).to_have_count(2)
    await expect(chat.segments).to_have_count(1)
    await expect(chat.button("Stop this turn")).to_have_count(0)
    await chat.is_accessible()

    await chat.page.get_by_role("link", name="Open the conversation").click()
    await expect(chat.alert).to_have_text("This conversation is ada's. You can only read it.")
    await expect(chat.cards).to_contain_text("publish_table")
    await expect(chat.page.get_by_role("main").get_by_role("button")).to_have_text(["sales", "Raw text"])
    await expect(chat.listed).to_have_count(0)


@pytest.mark.soak
async def test_an_operator_stops_a_turn_on_a_phone_and_its_owner_is_told_who(visit_as, simulator, open_tab):
    chat = await visit_as("olga", **PHONE)
    line = chat.lines.filter(has_text=f"Owner {BOB}")
    await line.tap()
    await chat.button("Stop this turn").tap()
    await expect(chat.page.get_by_role("dialog")).to_contain_text(f"{BOB}'s turn on sales")
    await chat.button("Stop").tap()
    await simulator.wait("Report", "closed")
    await expect(line).to_contain_text("stopped")
    await expect(chat.page.locator(".details")).to_contain_text("Stopped by olga.")
    await chat.is_accessible()

    address = await chat.page.get_by_role("link", name="Open the conversation").get_attribute("href")
    owner = await open_tab(chat.url, address[1:], extra_http_headers={"X-User": BOB})
    await owner.shows("Stopped by olga.")


@pytest.mark.soak
async def test_a_turn_opens_to_its_segments_and_their_request_ids(agent, open_chat):
    chat = await open_chat(agent, device=CLIPBOARD)
    await chat.page.get_by_role("link", name="Activity").click()
    await expect(chat.page.get_by_role("main")).to_contain_text("Nothing is running, waiting, failed or cut short.")
    await chat.api.start()
    usage = {"type": "response.completed", "response": {"usage": {"input_tokens": 1200, "output_tokens": 34}}}
    await (await agent.next_call()).finish(*wire.step(), wire.checkpoint(), usage)
    (await agent.next_call()).refuse(404, "<i>Gone", X_Request_Id="<u>req-2")

    await expect(chat.lines).to_have_text([re.compile(r"^failed.*Tokens 1,234$")])
    await chat.lines.press("Enter")
    await expect(chat.segments).to_have_text(
        [
            re.compile(r"^1\. The question.*reached a checkpoint.* 1,234 tokens"),
            re.compile(r"^2\. After a checkpoint.*agent_unavailable · HTTP 404.*<i>Gone"),
        ]
    )
    await expect(chat.page.locator(".details")).to_contain_text("<i>Gone")
    bars = await chat.page.locator(".axis i").all()
    assert [await is_red(bar, "backgroundColor") for bar in bars] == [False, True]
    first, second = [await bar.bounding_box() for bar in bars]
    assert first["x"] < second["x"]
    assert await chat.copied("Copy the request id <u>req-2") == "<u>req-2"


@pytest.mark.soak
async def test_a_turn_cut_short_is_listed_and_stop_stands_above_the_segments(simulator, open_chat):
    chat = await open_chat(simulator, device=PHONE)
    await (await chat.api.stream("Too long", **scenario("output_limit", "cut"))).rest()
    await chat.api.start("Many", **scenario(segments=27, hold="tool:27"))
    await simulator.wait("task", "holding")
    await chat.visit("activity")
    await expect(chat.lines).to_contain_text(["runningMany", "cut shortToo long"])
    await chat.lines.first.tap()
    await expect(chat.segments).to_have_count(27)
    stop, segment = [await each.bounding_box() for each in (chat.button("Stop this turn"), chat.segments.first)]
    assert stop["y"] < segment["y"]


@pytest.mark.soak
async def test_a_segment_says_how_often_the_agent_restarted(agent, open_chat):
    chat = await open_chat(agent, agent="background")
    await chat.page.get_by_role("link", name="Activity").click()
    await chat.api.start()
    await (await agent.next_call()).send(*wire.restarted_run())
    await chat.lines.press("Enter")
    await expect(chat.segments).to_contain_text(["1 restart of the agent"])
