"""What the page says of each kind of agent: reattaching, the time limit, a token that expires, and Stop."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, PHONE
from tests.support import wire
from tests.support.api import eventually, scenario

RUNS_ON = "The agent itself could not be stopped."


def numbered(*events, first=0):
    """As a background server sends them."""
    return [event | {"sequence_number": number, "response_id": "run1"} for number, event in enumerate(events, first)]


@pytest.mark.soak
async def test_a_cut_stream_is_read_on_and_a_stop_that_the_agent_confirms_says_so(simulator, open_chat):
    chat = await open_chat(f"{simulator.url}/v1/responses", agent="background")
    await chat.connect(scenario(hold="tool"))
    await chat.say("Why?")
    await expect(chat.tool_states).to_have_text(["running"])
    before = await chat.rows()
    await simulator.post("/simulator/cut")
    await chat.shows("The proxy reattached to the agent, and read on")
    assert await chat.rows() == before
    await chat.stop.click()
    await chat.shows("The agent confirmed that it stopped.")


@pytest.mark.soak
async def test_an_agent_that_restarts_and_cannot_be_cancelled_is_not_passed_off_as_sound(agent, open_chat):
    chat = await open_chat(f"{agent.url}/v1/responses", agent="background")
    await chat.say("Why?")
    call = await agent.next_call()
    await call.send(*numbered(wire.call("c1")))
    await expect(chat.tool_states).to_have_text(["running"])
    await chat.say("Sooner", key="Control+Enter")
    await expect(chat.steer).to_contain_text("after the current step")
    await call.send(*numbered(wire.result("c1"), first=1))
    (await agent.next_call()).refuse(501)
    crash = [wire.call("c2"), wire.call("c3"), wire.result("c2"), {"type": "response.resumed"}, wire.call("c4")]
    await (await agent.next_call()).send(*numbered(*crash, first=2))
    await expect(chat.steer).to_contain_text("This agent cannot be interrupted")
    await expect(chat.button("Send now")).to_have_count(0)
    for _ in range(2):
        await expect(chat.alert).to_contain_text("it may have run a tool twice")
        await expect(chat.tool_states).to_have_text(["done", "done", "never returned", "running"])
        await chat.page.reload()

    await chat.stop.click()
    await chat.is_("Ready")
    (await agent.next_call()).refuse(501)
    await chat.shows(RUNS_ON)


@pytest.mark.soak
async def test_a_durable_agent_takes_no_steer_after_a_step_and_runs_on_after_stop(agent, open_chat):
    chat = await open_chat(agent, agent="durable", device=PHONE)
    await chat.say("Why?", key="Control+Enter")
    await (await agent.next_call()).send(b'id: 1\ndata: {"type": "delta", "id": "m1", "content": "On it"}\n\n')
    await chat.shows("On it")
    await chat.say("Sooner", key="Control+Enter")
    await expect(chat.steer).to_contain_text("This agent cannot be interrupted")
    await chat.stop.tap()
    await expect(chat.alert).to_contain_text(RUNS_ON)
    await expect(chat.box).to_have_value("Sooner")
    await chat.page.reload()
    await expect(chat.alert).to_contain_text(RUNS_ON)


@pytest.mark.soak
async def test_the_proxys_word_at_the_time_limit_is_not_shown_as_the_users(ask):
    # A route for other clients must not keep anything from the page.
    chat = await ask("time_limit", {"notices": False, "tools_in_stream": False}, hold="tool:2")
    note = chat.page.get_by_text("Sent by the proxy, because the agent reached its time limit")
    await expect(note).to_have_count(1)
    await expect(chat.tool_states.last).to_have_text("running")
    await chat.stop.click()
    await chat.ends()
    rows = await chat.rows()
    await chat.page.reload()
    await expect(chat.said).to_have_text(["Why?", "continue"])
    assert await chat.rows() == rows
    assert any(row.startswith("The proxy: continue") for row in rows)


@pytest.mark.soak
async def test_a_turn_whose_token_expired_unwatched_goes_on_with_a_fresh_one(start_simulator, open_chat):
    workspace = await start_simulator(tokens={"ada-1": "ada", "ada-2": "ada"})
    chat = await open_chat(workspace, auth={"identity": "databricks"})
    await chat.connect(scenario(hold="checkpoint"), token="ada-1")
    await chat.say("Why?")
    await workspace.wait("task", "holding")
    await chat.is_steerable()
    await chat.set_hidden(True)

    async def is_unfollowed():
        return not chat.api.proxy.state.instance.presence.followed

    await eventually(is_unfollowed)
    await workspace.delete("/simulator/tokens/ada-1")
    await workspace.release("task")
    await expect(chat.page).to_have_title("● Awaiting you · Why? · longtask-proxy")

    await chat.set_hidden(False)
    await chat.is_("Waiting for a fresh token")
    await chat.alert.get_by_role("button", name="Connection").click()
    await chat.connect(token="ada-2")
    await chat.shows(ANSWER_END)
    await chat.ends()
    await expect(chat.alert).to_have_count(0)


@pytest.mark.soak
async def test_genie_shows_its_query_and_rows_and_takes_a_second_question(simulator, open_chat):
    genie = {"name": "genie", "match": "sales", "upstream": simulator.url, "agent": "genie"}
    chat = await open_chat(simulator, match="mas-*", routes=[genie])
    await chat.button("mas-test").click()
    await chat.button("sales").click()
    await chat.connect()
    await chat.say("Why?")
    await expect(chat.page.locator(".query pre")).to_contain_text("SELECT")
    await chat.ends()
    await chat.rows()
    await expect(chat.page.get_by_role("table")).to_have_count(1)
    await chat.say("A quick summary")
    await chat.ends(turns=2)
    await expect(chat.failures).to_have_count(0)
