"""The page around the turns: safety, the connection, the list's actions, phones and keyboards."""

import json
import re

import pytest
from playwright.async_api import expect

from proxy.simulator import SCENARIOS
from tests.playground.chat import ANSWER_END, CLIPBOARD, PHONE, START, colour
from tests.support import wire
from tests.support.api import scenario
from tests.support.processes import Server


def hostile(url):
    return (
        f'<img src="{url}/a.png" onerror="document.title=1"> <script>document.title=1</script> '
        f"![picture]({url}/b.png) [link](javascript:document.title=1) <style>*{{display:none}}</style>"
    )


async def test_markup_stays_text_and_loads_nothing_wherever_it_comes_from(agent, open_chat):
    chat = await open_chat(agent)
    text = hostile(agent.url)
    message = wire.message_item(text)
    message["content"][0]["annotations"] = [{"type": "url_citation", "title": text, "url": "javascript:alert(1)"}]
    arguments = json.dumps({"question": text, "options": [text], text: text})
    await chat.say(text)
    call = await agent.next_call()
    await call.send(wire.call("c1", text, arguments), wire.result("c1", text), wire.delta(text))
    await expect(chat.messages).to_have_text(text)
    await call.finish(wire.done(message), wire.call("q1", "ask_user", arguments))
    await expect(chat.page.locator(".prose")).to_have_text(text)
    await chat.page.locator(".tool summary").click()
    await expect(chat.page.locator(".tool pre")).to_have_text(text)
    await chat.cards.get_by_role("button", name=text).click()
    (await agent.next_call()).refuse(500, text)
    await expect(chat.failures).to_contain_text("<script>")

    await expect(chat.said).to_have_text([text, text])
    await expect(chat.page.locator(".sources")).to_have_text(text)
    await expect(chat.listed).to_contain_text("<img src=")
    await expect(chat.page.locator("main, #list").locator("img, script, style, .turn a")).to_have_count(0)
    assert len(agent.calls) == 2


@pytest.mark.soak
async def test_messages_stay_readable_while_they_cannot_be_rendered(simulator, open_chat):
    chat = await open_chat(simulator)
    await chat.cut_off("**/render")
    await chat.say("A quick one?")
    await chat.ends()
    await chat.shows("**$45.5M**")
    await chat.restore()
    await expect(chat.page.get_by_role("table")).to_be_visible()


@pytest.mark.soak
async def test_the_user_picks_an_endpoint_and_gives_a_token_that_stays_in_the_tab(start_simulator, open_chat):
    simulator = await start_simulator(tokens={"secret-token": "ada"})
    chat = await open_chat(simulator, endpoint=None)
    await chat.say("Why?")
    await chat.page.get_by_label("Token", exact=True).fill("sécret")
    await chat.try_to_connect(endpoint="mas-1")
    await expect(chat.page.get_by_role("dialog")).to_be_visible()
    await chat.page.get_by_label("Token", exact=True).fill(" Bearer secret-token ")
    await chat.page.get_by_label("Token", exact=True).blur()
    await expect(chat.page.locator("#endpoints option").first).to_be_attached()
    await chat.connect(scenario("short"))
    await expect(chat.box).to_have_value("Why?")
    await chat.box.press("Enter")
    await chat.ends()
    await chat.page.reload()
    await chat.shows(ANSWER_END)
    assert chat.sent(START)[0].post_data_json["model"] == "mas-1"
    assert (await simulator.task("task"))["users"] == ["ada"]
    assert "secret-token" not in json.dumps(await chat.page.context.storage_state())
    assert not [each.url for each in chat.requests if "secret-token" in each.url]


@pytest.mark.soak
async def test_a_proxy_with_keys_asks_for_one(simulator, open_chat):
    auth = {"identity": "keys", "keys": [{"name": "ada", "key_env": "KEY"}]}
    chat = await open_chat(simulator, auth=auth, environ={"KEY": "a-long-enough-key-for-ada"})
    await chat.try_to_connect(key="wrong")
    await expect(chat.verdict).to_contain_text("This key was refused.")
    await chat.button("Cancel").click()
    await chat.is_("Not signed in")
    await expect(chat.alert).to_contain_text("This tab has no key.")
    await chat.alert.get_by_role("button", name="Connection").click()
    await chat.connect(key="a-long-enough-key-for-ada")
    await chat.say("A quick one?")
    await expect(chat.page.get_by_role("table")).to_be_visible()
    await expect(chat.alert).to_have_count(0)
    await chat.switch_to(key="")
    await chat.is_("Not signed in")
    await expect(chat.turns).to_have_count(0)


@pytest.mark.soak
async def test_conversations_are_renamed_deleted_and_paged(ask):
    chat = await ask("short", {"device": CLIPBOARD})
    assert (await chat.copied()).startswith("Third-quarter revenue was **")
    await chat.button("Rename conversation").click()
    await chat.page.get_by_label("Title", exact=True).fill("Revenue")
    await chat.page.keyboard.press("Enter")
    await expect(chat.listed).to_have_text(["Revenue"])
    await chat.button("Delete conversation").click()
    await chat.button("Delete").click()
    await expect(chat.listed).to_have_count(0)
    await chat.shows("What should the agent work on?")

    for _ in range(51):
        await chat.api.post("/v1/conversations")
    await chat.button("Show older").click()
    await expect(chat.listed).to_have_count(51)


@pytest.mark.soak
async def test_it_fits_a_phone_and_follows_the_colour_scheme(simulator, open_chat):
    chat = await open_chat(simulator, device=PHONE)
    await chat.say(f"long {'x' * 200}")
    await expect(chat.box).to_have_value(re.compile(r"\n$"))
    await chat.button("Send").tap()
    await expect(chat.page.get_by_role("table")).to_be_attached()
    for element in (chat.feed, chat.page.locator("html")):
        assert await element.evaluate("(element) => element.scrollWidth") == 340
    assert max(await colour(chat.page.locator("body"), "backgroundColor")) < 60

    assert (await chat.page.locator("#title").bounding_box())["width"] > 150
    for control in await chat.page.locator("header button").all():
        place = await control.bounding_box()
        assert min(place["width"], place["height"]) >= 44

    await expect(chat.listed).to_be_hidden()
    await chat.button("Conversations").tap()
    await chat.is_accessible()
    await chat.listed.tap()
    await expect(chat.listed).to_be_hidden()


@pytest.mark.soak
async def test_an_approval_is_given_by_keyboard_and_every_control_has_a_name(ask):
    chat = await ask("approval")
    await expect(chat.cards).to_have_count(1)
    tree = await chat.page.locator("body").aria_snapshot()
    assert "- button" in tree and not re.findall(r"- (?:button|link|textbox)(?! \").*", tree)
    for _ in range(2):
        await chat.page.keyboard.press("Shift+Tab")
    await expect(chat.button("Approve")).to_be_focused()
    await chat.page.keyboard.press("Enter")
    await chat.shows("You approved")
    await expect(chat.box).to_be_focused()


@pytest.mark.soak
async def test_the_demo_offers_its_scenarios_at_a_pace_that_leaves_time_to_stop(open_tab):
    with Server("demo") as demo:
        assert "\n\n\n" not in demo.output and "\n\n  tool:" not in demo.output
        chat = await open_tab(demo.url)
        await expect(chat.page.locator(".prompts strong")).to_have_text([each.title for each in SCENARIOS])
        await chat.page.get_by_role("button", name="A long task").click()
        await expect(chat.said).to_have_text([SCENARIOS[0].prompt])
        await chat.stop.click()
        await expect(chat.failures).to_contain_text("This answer was stopped")
