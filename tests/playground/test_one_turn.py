"""The link to one turn, which need not be in a conversation."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END
from tests.support.api import scenario

pytestmark = pytest.mark.soak
HOLD = {"longtask": {"approvals": "hold"}}


@pytest.mark.parametrize("token", [None, "ada-1"])
async def test_a_link_opens_a_waiting_turn_for_approval(simulator, start_proxy, open_tab, token):
    api = (await start_proxy(simulator, endpoint="mas")).using(token)
    turn_id = await api.start("Publish it", **HOLD, **scenario("approval"))
    chat = await open_tab(api.url, turn_id)
    if token:
        await expect(chat.alert).to_contain_text("If the turn was started with one")
        await chat.connect(token=token)
    await expect(chat.cards).to_contain_text("publish_table")
    await expect(chat.button("Delete conversation")).to_be_hidden()
    await chat.is_accessible()
    await chat.button("Approve").click()
    for _ in range(2):
        await chat.shows(ANSWER_END)
        await expect(chat.said).to_have_text(["Publish it"])
        await expect(chat.tool_states).to_have_text(["done", "done", "approved, done"])
        await chat.page.reload()
    await chat.say("More")
    await expect(chat.box).to_have_value("More")
    assert (await api.turn(turn_id))["status"] == "completed"


async def test_a_turn_of_a_conversation_is_stopped_there_and_links_to_the_whole(simulator, open_chat):
    chat = await open_chat(simulator)
    created = await chat.api.post("/v1/conversations", {"metadata": {"title": "Sales"}})
    await chat.visit(await chat.api.start(conversation=created["id"], **HOLD, **scenario("approval")))
    await expect(chat.cards).to_have_count(1)
    await chat.stop.click()
    await expect(chat.failures).to_contain_text("This answer was stopped")
    await expect(chat.failures.get_by_role("button")).to_have_count(0)
    await chat.page.get_by_role("link", name="Open the conversation").click()
    await expect(chat.button("Continue")).to_be_visible()


@pytest.mark.parametrize("place", ["turn", "conversation"])
async def test_another_apps_turn_with_hosted_tools_has_each_tool_and_hand_off_once(simulator, open_chat, place):
    chat = await open_chat(simulator)
    conversation = (await chat.api.post("/v1/conversations"))["id"]
    turn_id = await chat.api.start(conversation=conversation, **scenario(hold="tool:3"))
    await simulator.wait("task", "holding")
    await chat.visit(turn_id if place == "turn" else conversation)
    agents = chat.page.locator(".agent .name")
    await expect(chat.tool_states).to_have_text(["done"] * 4 + ["running"])
    await expect(agents).to_have_text(["pricing-policy", "supervisor"])
    await expect(chat.page.locator(".tool .gist").last).to_contain_text("SELECT")
    await simulator.release("task")
    await chat.ends()
    await expect(agents).to_have_count(2)
    for _ in range(2):
        await chat.ends()
        await expect(chat.tool_states).to_have_text(["done"] * 6)
        await expect(chat.messages.last).to_contain_text(ANSWER_END)
        await chat.page.reload()
