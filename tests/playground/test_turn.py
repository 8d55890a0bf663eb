"""How a turn is drawn."""

import re

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, ENDPOINT, START, is_red
from tests.support import wire


async def test_three_segments_are_one_answer_with_a_timeline_labels_a_table_and_citations(ask, simulator):
    chat = await ask("long", hold="tool:2")
    await expect(chat.tool_states).to_have_text(["done", "done", "running"])
    await expect(chat.page.locator(".figures")).to_have_text(re.compile(r"^3 steps · 1 checkpoint · \d+ s$"))
    await simulator.release("task")
    await chat.ends()

    await expect(chat.tool_states).to_have_text(["done"] * 6)
    await expect(chat.page.locator(".agent .name")).to_have_text(["pricing-policy", "supervisor"])
    await expect(chat.feed).not_to_contain_text("<name>")
    await expect(chat.page.get_by_role("cell", name="$45.5M")).to_have_css("text-align", "right")
    sources = chat.page.get_by_role("list", name="Sources").get_by_role("link")
    await expect(sources).to_have_text(["main.sales.orders", "EMEA renewal terms"])
    await chat.page.get_by_text("search_catalog").click()
    await chat.shows("main.sales.renewals (91K rows)")
    await chat.page.get_by_text("search_catalog").click()
    assert chat.sent(START)[0].post_data_json | {"custom_inputs": None} == {
        "custom_inputs": None,
        "model": ENDPOINT,
        "input": "Why?",
        "conversation": chat.conversation,
        "background": True,
        "stream": False,
        "store": True,
        "longtask": {
            "approvals": "hold",
            "next_actions": True,
            "failure_text": False,
            "events": "full",
            "tool_items": "calls",
            "answer_only": False,
            "tools_in_output": True,
            "tools_in_stream": True,
            "notices": True,
            "when_busy": "queue",
        },
    }

    await chat.say("A quick one?")
    await chat.ends(turns=2)
    await chat.page.reload()
    await chat.turns.first.scroll_into_view_if_needed()
    await expect(chat.page.locator(".figures").first).to_have_text(re.compile(r"^6 steps · 2 checkpoints · \d+ s$"))


@pytest.mark.soak
async def test_text_shows_as_it_comes_and_the_finished_message_wins(agent, open_chat):
    chat = await open_chat(agent)
    await chat.say("Why?")
    call = await agent.next_call()
    lines = [f"line {number} {'x' * 90}\n" for number in range(60)]
    reasoning = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "I wonder."}]}
    await call.send(wire.done(reasoning), wire.done({"type": "chart", "id": "x1"}), *map(wire.delta, lines))
    await chat.shows("line 59")
    assert (await chat.messages.inner_text()).split() == "".join(lines).split()
    await call.finish(wire.message("In **short**."))
    await expect(chat.messages.locator("strong")).to_have_text("short")
    assert await chat.rows() == ["You: Why?", "ReasoningI wonder.", "chart", "In short.\n"]
    await chat.page.get_by_text("Reasoning").click()
    await expect(chat.page.locator(".inside pre")).to_have_text("I wonder.")


@pytest.mark.soak
async def test_approvals_survive_a_reload_and_are_answered_one_by_one(ask, simulator):
    chat = await ask("approval", approvals=2)
    await expect(chat.cards).to_have_count(2)
    await expect(chat.tool_states).to_have_text(["done", "done", "waiting", "waiting"])
    await chat.button("Deny").last.click()
    await expect(chat.cards).to_have_count(1)

    await chat.page.reload()
    await chat.is_("Awaiting your answer")
    await expect(chat.tool_states).to_have_text(["done", "done", "waiting", "denied"])
    await expect(chat.cards).to_contain_text(["publish_table"])
    assert (await simulator.task("task"))["requests"] == 1
    await chat.button("Approve").click()
    await chat.ends()

    await expect(chat.cards).to_have_count(0)
    await expect(chat.tool_states).to_have_text(["done", "done", "approved, done", "denied"])
    await expect(chat.messages).to_have_count(4)
    live = await chat.rows()
    await chat.page.reload()
    await chat.ends()
    assert await chat.rows() == live


@pytest.mark.soak
@pytest.mark.parametrize("answer", ["Bookings", "In my own words"])
async def test_a_question_is_a_card_and_never_a_tool_row(ask, answer):
    chat = await ask("question")
    await expect(chat.cards).to_contain_text("Which measure should I compare?")
    await chat.page.reload()
    if answer == "Bookings":
        await chat.button(answer).click()
    else:
        await chat.page.get_by_label("Your answer").fill(answer)
        await chat.page.keyboard.press("Enter")
    for _ in range(2):
        await chat.shows(f'You answered: "{answer}"')
        await chat.ends()
        await expect(chat.said).to_have_text(["Why?", answer])
        await expect(chat.page.get_by_text("Which measure should I compare?")).to_have_count(1)
        await expect(chat.tool_states).to_have_count(2)
        await chat.page.reload()


@pytest.mark.soak
async def test_odd_items_are_drawn_and_stop_ends_a_waiting_turn(agent, open_chat):
    chat = await open_chat(agent)
    await chat.say("Why?")
    odd = {"className": "x"}
    await (await agent.next_call()).finish(
        wire.done({"type": "reasoning", "id": "r1", "summary": [None], "content": odd}),
        wire.call("c1", arguments="not JSON"),
        wire.result("c1", [{"type": "input_image"}]),
        wire.done(wire.approval()["item"] | {"name": odd, "arguments": odd}),
    )
    await expect(chat.cards).to_contain_text('Run {"className":"x"} on mail?')
    await chat.page.get_by_text("not JSON").click()
    await chat.shows("[input_image]")
    await chat.stop.click()
    await expect(chat.tool_states).to_have_text(["done", "not approved"])
    await expect(chat.cards).to_have_count(0)


@pytest.mark.soak
async def test_the_status_line_tells_of_a_retry(agent, open_chat):
    chat = await open_chat(agent)
    await chat.say("Why?")
    await (await agent.next_call()).finish(*wire.step(), wire.checkpoint())
    (await agent.next_call()).refuse(429, Retry_After="0")
    call = await agent.next_call()
    await chat.is_("The agent is busy. Trying again…")
    await call.send(wire.delta("Here"))
    await chat.is_("Working")


@pytest.mark.soak
async def test_an_answer_that_did_not_arrive_stays_in_its_card(ask):
    chat = await ask("question")
    await chat.cut_off("**/answers")
    await chat.page.get_by_label("Your answer").fill("Margin")
    await chat.button("Answer").click()
    await expect(chat.alert).to_contain_text("could not be reached")
    await expect(chat.alert).to_have_count(0)
    await expect(chat.page.locator("#hint")).to_have_text("The proxy did not confirm your answer.")
    await chat.restore()
    await chat.button("Answer").click()
    await chat.shows('You answered: "Margin"')
    await expect(chat.alert).to_have_count(0)


@pytest.mark.soak
async def test_suggestions_are_buttons_under_the_newest_turn_only(ask):
    chat = await ask("suggestions")
    suggestions = chat.page.get_by_role("group", name="Suggestions").get_by_role("button")
    await expect(suggestions).to_have_count(3)
    await expect(chat.tool_states).to_have_count(2)
    await expect(chat.feed).not_to_contain_text("next_actions")
    await chat.page.reload()
    await chat.connect({})
    await chat.button("Can you give me a quick view by product?").evaluate("(it) => [it.click(), it.click()]")
    await chat.ends(turns=2)
    await expect(chat.said).to_have_text(["Why?", "Can you give me a quick view by product?"])
    await expect(suggestions).to_have_count(0)
    assert len(chat.sent(START)) == 2


@pytest.mark.soak
async def test_each_kind_of_failure_block_stays_in_its_old_turn(agent, open_chat):
    chat = await open_chat(agent)
    limit = {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}}

    await chat.say("Stopped")
    await (await agent.next_call()).send(wire.call())
    await expect(chat.tool_states).to_have_text(["running"])
    await chat.stop.click()
    await chat.ends()
    await chat.say("Too long")
    await (await agent.next_call()).finish(*wire.said("So far"), limit)
    await chat.ends(turns=2)
    await chat.say("Broken")
    await (await agent.next_call()).end(wire.delta("Half a th"))
    await chat.ends(turns=3)
    await chat.say("Refused")
    (await agent.next_call()).refuse(404, "No such endpoint")
    await chat.ends(turns=4)

    await chat.page.reload()
    blocks = [
        ("This answer was stopped", "cancelled", ["Continue"]),
        ("reached its output limit", "agent_output_limit_exceeded", ["Continue"]),
        ("connection to the agent was lost", "agent_connection_lost", ["Resend"]),
        ("endpoint is missing or stopped", "agent_unavailable", []),
    ]
    for number, (sentence, code, actions) in enumerate(blocks):
        block = chat.turns.nth(number).locator(".failure")
        await expect(chat.page.get_by_text(sentence)).to_have_count(1)
        await expect(block.get_by_role("button")).to_have_text(actions)
        await expect(block.get_by_text(code, exact=True)).to_be_hidden()
        await block.get_by_text("Details").click()
        await expect(block.get_by_text(code, exact=True)).to_be_visible()
    assert [await is_red(mark) for mark in await chat.failures.locator(".icon").all()] == [False, False, True, False]
    await expect(chat.tool_states).to_have_text(["never returned"])
    assert not await is_red(chat.tool_states)
    await chat.shows("Half a th")

    await chat.say("Busy")
    await chat.is_("Working")
    await expect(chat.failures.locator("button:disabled")).to_have_count(3)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "action", "message"),
    [("timeout", "Resend", "Why?"), ("output_limit", "Continue", re.compile("^Continue the task"))],
)
async def test_resend_shows_as_her_message_and_continue_as_the_proxys(ask, name, action, message):
    chat = await ask(name)
    await chat.button(action).click()
    await chat.ends(turns=2)
    await expect(chat.said).to_have_text(["Why?", message])
    await expect(chat.page.locator(".by-proxy")).to_have_count(int(action == "Continue"))
    await expect(chat.turns.last).to_contain_text(ANSWER_END)
    await expect(chat.failures).to_have_count(1)


@pytest.mark.soak
async def test_a_recovered_turn_shows_the_message_and_the_call_that_never_returned(ask, simulator):
    chat = await ask("timeout", {"recover": 1}, hold="tool:2")
    await expect(chat.tool_states).to_have_text(["done", "never returned", "running"])
    await chat.shows("Sent by the proxy")


@pytest.mark.soak
async def test_a_turn_of_500_steps_and_20000_deltas_is_drawn_whole_and_again_after_a_reload(ask):
    chat = await ask("long", segments=10, steps=50, deltas=20_000)
    for _ in range(2):
        await expect(chat.messages.last.locator("em")).to_have_text(ANSWER_END)
        await expect(chat.page.locator('.tool[data-state="done"]')).to_have_count(500)
        await expect(chat.page.locator(".figures")).to_contain_text("500 steps · 9 checkpoints")
        await expect(chat.page.locator(".figures")).to_be_in_viewport()
        await chat.page.reload()
