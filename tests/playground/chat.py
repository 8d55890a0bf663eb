"""The playground in a real browser, by the names that a user sees."""

import asyncio
import json
import re
import shutil

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from tests.support.api import PATIENCE, eventually

# The headless shell opens a tab for a fifth of the CPU, because it draws no toolbar.
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
ENDPOINT = "mas-test"
VISITOR = "the-secret-of-the-one-browser-in-a-test"
ANSWER_END = "All figures are simulated."

LIST = re.compile(r"/v1/conversations\?")
START = re.compile(r"/v1/responses$")
STATUS = re.compile(r"/v1/responses/\w+$")
STREAM = re.compile(r"stream=true")
PHONE = {"viewport": {"width": 340, "height": 640}, "has_touch": True, "is_mobile": True, "color_scheme": "dark"}
CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}

expect.set_options(timeout=PATIENCE * 1000)


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


async def colour(locator, style="color"):
    written = await locator.evaluate("(element, style) => getComputedStyle(element)[style]", style)
    return [int(each) for each in re.findall(r"\d+", written)[:3]]


async def is_red(locator, style="color"):
    red, green, blue = await colour(locator, style)
    return red > 2 * max(green, blue)


class Chat:
    """One tab."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.api = None
        self.requests, self.faults = [], []
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        self.box = page.get_by_role("textbox", name="Message")
        self.status = page.get_by_role("status")
        self.feed = page.get_by_role("region", name="Transcript")
        self.stop = page.locator("footer").get_by_role("button", name="Stop")
        self.alert = page.get_by_role("alert")
        self.turns = page.locator(".turn")
        self.said = page.locator(".turn .bubble")
        self.messages = page.locator(".message:visible")
        self.tool_states = page.locator(".tool .state")
        self.cards = page.locator(".card")
        self.failures = page.locator(".failure")
        self.steer = page.locator(".steer")
        self.queued = page.locator(".queued .bubble")
        self.unsent = page.locator(".unsent .bubble")
        self.dropped = page.locator(".dropped .bubble")
        self.stall = page.locator(".stall")
        self.verdict = page.get_by_role("dialog").get_by_role("alert")
        self.listed = page.locator("#list a")
        self.lines = page.locator(".line")
        self.segments = page.get_by_role("list", name="Segments").get_by_role("listitem")

    @property
    def conversation(self):
        return self.page.url.partition("#")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def sent(self, address):
        return [each for each in self.requests if re.search(address, each.url)]

    async def visit(self, conversation=""):
        await self.page.goto(f"{self.url}/playground/#{conversation}")
        await expect(self.page.locator("#title")).not_to_be_empty()

    async def connect(self, extra=None, **fields):
        """Save the Connection dialog, and wait until it has closed or, for another user, the page is new."""
        await self.try_to_connect(extra, **fields)
        await expect(self.page.get_by_role("dialog")).to_be_hidden()
        await expect(self.page.locator("#title")).not_to_be_empty()

    async def switch_to(self, carry=True, **fields):
        """Connect as another owner, in a tab that has the work of the one before."""
        await self.try_to_connect(**fields)
        await expect(self.verdict).to_contain_text("another owner")
        if not carry:
            await self.page.get_by_label("Take my unsent text along").uncheck()
        await self.connect()

    async def try_to_connect(self, extra=None, **fields):
        """The simulator's options are extra request fields."""
        dialog = self.page.get_by_role("dialog")
        if not await dialog.is_visible():
            await self.page.locator("#connect").click()
        for name, value in fields.items():
            await dialog.locator(f"[name={name}]").fill(value)
        if extra is not None:
            if not await dialog.get_by_label("Extra request fields").is_visible():
                await dialog.get_by_text("Advanced").click()
            await dialog.get_by_label("Extra request fields").fill(json.dumps(extra))
        await self.button("Save").click()

    async def say(self, text, key="Enter"):
        await self.box.fill(text)
        await self.box.press(key)

    async def press_at(self, place):
        """The mouse goes down and up in the middle of a bounding box, whatever is there by now."""
        await self.page.mouse.click(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)

    async def tap_at(self, place):
        await self.page.touchscreen.tap(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)

    async def draws(self, locator, count):
        """Under a frozen clock, lets one frame pass at a time until the page shows this many."""

        async def is_drawn():
            await self.page.clock.run_for(16)
            return await locator.count() == count

        await eventually(is_drawn)

    async def shows(self, text):
        await expect(self.feed).to_contain_text(text)

    async def is_(self, status):
        await expect(self.status).to_have_text(status)

    async def is_steerable(self):
        await expect(self.button("Steer")).to_be_visible()
        # The button is there before the conversation has its id.
        await expect(self.page).to_have_url(re.compile("#conv_"))

    async def turn_id(self):
        return (await self.api.get(f"/v1/conversations/{self.conversation}"))["longtask"]["last_response_id"]

    async def ends(self, turns=1):
        await expect(self.turns).to_have_count(turns)
        await self.is_("Ready")

    async def rows(self):
        """The text of each row, once every message has been rendered."""
        await expect(self.page.locator(".plain:visible")).to_have_count(0)
        return await self.page.locator(".rows > :visible").all_text_contents()

    async def copied(self, name="Copy the answer"):
        await self.button(name).click()
        await expect(self.button(name)).to_have_text("Copied")
        return await self.page.evaluate("navigator.clipboard.readText()")

    async def is_accessible(self):
        """axe-core finds nothing, and nothing is wider than the window."""
        found = await Axe().run(self.page)
        assert not found.violations_count, found.generate_report()
        for element in (self.page.get_by_role("region"), self.page.locator("html")):
            assert await element.evaluate("(element) => element.scrollWidth <= element.clientWidth")

    async def lose_replies(self, pattern):
        """Requests to this address arrive, and their replies do not, until `restore`."""

        async def lose(route):
            await route.fetch()
            await route.abort()

        await self.page.route(pattern, lose)

    async def cut_off(self, pattern):
        """Requests to this address fail as if the network were down, until `restore`."""
        await self.page.route(pattern, lambda route: route.abort())

    async def restore(self):
        await self.page.unroute_all(behavior="ignoreErrors")

    async def delay(self, pattern):
        """Requests to this address wait. Gives the queue of their routes, for the test to let them go."""
        held = asyncio.Queue()
        await self.page.route(pattern, lambda route: held.put_nowait(route))
        return held

    async def freeze_clock(self):
        """From here the page's time moves only by `pass_time`. Needs a chat that was opened with `clock`."""
        now = await self.page.evaluate("Date.now()") / 1000
        # Fixed first, or on a slow machine the moment to pause at would already be past.
        await self.page.clock.set_fixed_time(now)
        await self.page.clock.pause_at(now + 1)
        await self.page.clock.set_system_time(now + 1)

    async def deafen(self):
        """The page hears no more of its turn: neither by the stream nor by the list."""
        await self.cut_off(LIST)
        held = await self.delay(STREAM)
        await self.set_hidden(True)
        await self.set_hidden(False)
        await held.get()

    async def set_hidden(self, hidden):
        """A headless tab is never in the background, so this is what the browser would tell it."""
        await self.page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    async def pass_time(self, seconds):
        await self.page.clock.fast_forward(int(seconds * 1000))
