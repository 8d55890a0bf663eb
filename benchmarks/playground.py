"""How smooth the playground is in a turn of 500 steps and 20,000 deltas.

    python -m benchmarks.playground

The simulator, the proxy and a headless Chromium run on this machine, over loopback.
"""

import asyncio
import statistics
import tempfile
import time

from playwright.async_api import async_playwright, expect

from tests.playground.chat import ANSWER_END, ENDPOINT, Chat, launch
from tests.support.api import scenario
from tests.support.processes import Servers

# Tools take 20 ms, and a delta comes about every millisecond.
TURN = scenario("long", segments=10, steps=50, deltas=20_000, delay=0.02, pace=0.025)
SECONDS_AFTER_THE_TURN = 10
TYPED = "Leave out the enterprise tier, and show the rest by month. "

# A key's delay runs from the key going down to the first task after the frame that shows it.
_PROBES = """() => {
    window.samples = {frames: [], keys: []};
    let last = performance.now();
    requestAnimationFrame(function note(now) {
        samples.frames.push(now - last);
        last = now;
        requestAnimationFrame(note);
    });
    addEventListener("keydown", ({timeStamp}) =>
        requestAnimationFrame(() => setTimeout(() => samples.keys.push(performance.now() - timeStamp))));
}"""
_TAKE_SAMPLES = "() => { const taken = samples; samples = {frames: [], keys: []}; return taken; }"


async def type_and_scroll(chat):
    """A key and a turn of the wheel, then 100 ms of rest: by turns at the growing end, going up, and coming down."""
    await chat.page.mouse.move(700, 300)
    while True:
        for wheel in (1, -400, 600):
            for key in TYPED[:30]:
                await chat.page.keyboard.type(key)
                await chat.page.mouse.wheel(0, wheel)
                await asyncio.sleep(0.1)


async def measure(name, chat, until):
    await chat.page.evaluate(_TAKE_SAMPLES)
    began, hands = time.monotonic(), asyncio.create_task(type_and_scroll(chat))
    await until
    hands.cancel()
    samples = await chat.page.evaluate(_TAKE_SAMPLES)
    print(f"{name}, {time.monotonic() - began:.0f} s")
    for label, values in (("frame time", samples["frames"]), ("key to screen", samples["keys"])):
        cuts = statistics.quantiles(values, n=100, method="inclusive")
        print(f"  {label:<14} p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms, worst {max(values):.0f} ms ({len(values)})")


async def last_message_rendered(chat):
    # Playwright's own waiting searches the whole page again and again, which would be measured too.
    while not await chat.page.evaluate("document.querySelector('.rows > :last-child em') !== null"):
        await asyncio.sleep(0.25)


async def main(url):
    async with asyncio.timeout(300), async_playwright() as playwright, await launch(playwright) as browser:
        print(f"Chromium {browser.version}, 1280 x 720, no GPU")
        chat = Chat(await browser.new_page(), url)
        await chat.visit()
        await chat.connect(TURN)
        await chat.page.evaluate(_PROBES)
        await chat.say("Why?")
        await measure("While the turn streams", chat, last_message_rendered(chat))
        await measure("After it has ended", chat, asyncio.sleep(SECONDS_AFTER_THE_TURN))
        began = time.monotonic()
        await chat.page.reload()
        await last_message_rendered(chat)
        print(f"Reload to the rendered answer: {time.monotonic() - began:.1f} s")
        await chat.shows(ANSWER_END)
        await expect(chat.tool_states).to_have_count(500)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
        asyncio.run(main(servers.proxy(servers.simulator().url, endpoint=ENDPOINT).url))
