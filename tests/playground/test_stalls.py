"""The stall warning, and checks by hand and by the clock."""

import re
import time

import pytest
from playwright.async_api import expect

from tests.playground.chat import STATUS, colour
from tests.support.api import scenario


@pytest.fixture
async def stalled(ask):
    chat = await ask("long", {"stall_after": 0.3, "clock": True}, hold=["step", "tool:2"])
    await expect(chat.tool_states).to_have_text(["done"])
    await expect(chat.stall).to_have_text(re.compile("^WARNING.* silent for less than a minute"))
    return chat


@pytest.mark.soak
async def test_a_stall_is_a_yellow_warning_that_counts_minutes_and_clears_by_itself(stalled, simulator):
    chat = stalled
    red, green, blue = await colour(chat.stall, "backgroundColor")
    assert min(red, green) > blue + 30
    await expect(chat.listed).to_have_text("Why?silent")
    await chat.is_("Silent")
    await chat.page.reload()
    await chat.button("Check").click()
    await expect(chat.stall).to_contain_text("still running")
    await chat.page.clock.set_fixed_time(time.time() + 180)
    await expect(chat.stall).to_contain_text("3 minutes")
    await expect(chat.listed).to_contain_text("silent 3 min")

    await simulator.release("task")
    await expect(chat.tool_states).to_have_text(["done", "done", "running"])
    await expect(chat.stall).to_have_count(0)
    assert (await simulator.task("task"))["closed_at"] is None


@pytest.mark.soak
async def test_the_warning_has_its_own_stop(stalled):
    await stalled.stall.get_by_role("button", name="Stop").click()
    await expect(stalled.failures).to_contain_text("This answer was stopped")
    await expect(stalled.stall).to_have_count(0)


@pytest.mark.soak
@pytest.mark.parametrize("fate", ["ended", "unknown"])
async def test_a_check_with_no_answer_decides_nothing_and_one_that_finds_no_turn_sends_the_queue(stalled, fate):
    chat = stalled
    await chat.connect(scenario("short", "next"))
    await chat.deafen()
    await chat.cut_off("**/cancel")
    await chat.stop.click()
    await chat.is_("thread blocked")
    await chat.say("Next?")
    await chat.cut_off(STATUS)
    turn_id = await chat.turn_id()
    await chat.api.stop(turn_id)
    if fate == "unknown":
        await chat.api.delete(f"/v1/responses/{turn_id}")

    await chat.button("Check").click()
    await expect(chat.stall).to_contain_text("no answer")
    await expect(chat.unsent).to_have_count(1)
    await chat.page.unroute(STATUS)
    await chat.button("Check").click()
    await expect(chat.said).to_have_text(["Why?", "Next?"])
    await expect(chat.stall).to_have_count(0)


@pytest.mark.soak
async def test_the_page_checks_after_four_minutes_of_silence_and_then_every_two(ask):
    chat = await ask("long", {"clock": True}, hold="tool")
    await expect(chat.tool_states).to_have_text(["running"])
    await chat.deafen()
    await chat.freeze_clock()
    # Counted in the page, so that the count is exact at each moment of its clock.
    await chat.page.evaluate(
        """(pattern) => {
            const real = fetch;
            window.checks = 0;
            window.fetch = (url, options) => ((checks += new RegExp(pattern).test(url)), real(url, options));
        }""",
        STATUS.pattern,
    )

    async def checks_after(seconds):
        await chat.pass_time(seconds)
        return await chat.page.evaluate("checks")

    assert await checks_after(150) == 0
    async with chat.page.expect_request(re.compile("stream=true")):
        assert await checks_after(90) == 1
    assert await checks_after(90) == 1
    await chat.api.stop(await chat.turn_id())
    assert await checks_after(30) == 2
    await chat.page.clock.resume()
    await chat.restore()
    await chat.ends()
