"""A tab costs about two seconds of CPU, so `make test` has each main job once. The rest are marked `soak`.

`pytest tests/playground -m ""` runs them all.
"""

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from proxy.simulator import QUESTION_TOOL
from tests.playground.chat import CHROMIUM, ENDPOINT, VISITOR, Chat, launch
from tests.support.api import scenario


@pytest.fixture
def _function_scoped_runner(_session_scoped_runner):
    """Replaces pytest-asyncio's loop for each test with the session's, because the shared browser is bound to it."""
    return _session_scoped_runner


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser(missing):
    if not CHROMIUM:
        missing("Chromium is not on PATH. On Debian: apt-get install chromium-headless-shell")
    async with async_playwright() as playwright, await launch(playwright) as launched:
        yield launched


@pytest.fixture
async def open_tab(stack, browser):
    """Opens the page. No tab may raise, break its content policy or ask another host for anything."""
    chats = []

    async def open_(url, conversation="", clock=False, visitor=VISITOR, **device):
        kept = [{"origin": url, "localStorage": [{"name": "longtask:visitor", "value": visitor}]}] if visitor else []
        device |= {"storage_state": {"origins": kept}}
        # A spinner is drawn 60 times a second for as long as a test holds its tool.
        chat = Chat(await browser.new_page(reduced_motion="reduce", **device), url)
        chats.append(chat)
        if clock:
            await chat.page.clock.install()
        await chat.visit(conversation)
        return chat

    yield open_
    for chat in chats:
        await chat.restore()
        await chat.page.context.close()
    for chat in chats:
        assert chat.faults == []
        assert [each.url for each in chat.requests if not each.url.startswith(f"{chat.url}/")] == []


@pytest.fixture
def open_chat(start_proxy, open_tab):
    """Starts a proxy, whose Api is the chat's `api`, and opens its page."""

    async def open_(upstream, clock=False, device=None, **settings):
        usual = {} if "agent" in settings else {"endpoint": ENDPOINT, "question_tools": [QUESTION_TOOL]}
        api = await start_proxy(upstream, **usual | settings)
        chat = await open_tab(api.url, clock=clock, **device or {})
        chat.api = api
        api.headers["X-Longtask-Visitor"] = VISITOR
        return chat

    return open_


@pytest.fixture
def ask(simulator, open_chat):
    """Asks the simulator one question. With `hold`, returns once the page shows the turn that is held."""

    async def ask_(name="long", settings=None, **options):
        chat = await open_chat(simulator, **settings or {})
        await chat.connect(scenario(name, **options))
        await chat.say("Why?")
        if "hold" in options:
            await simulator.wait("task", "holding")
            await chat.is_steerable()
        return chat

    return ask_
