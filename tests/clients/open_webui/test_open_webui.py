"""Open WebUI's own server and pages, in a browser, set up as docs/clients.md says."""

import asyncio
import contextlib
import json
import re
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect

from proxy.app import listening
from tests.playground.chat import ANSWER_END, launch
from tests.support import wire
from tests.support.api import eventually
from tests.support.ports import free_port
from tests.support.processes import ROOT, Server

TITLE_MODEL = "small-model"
# It compiles some thousands of modules at its first start.
STARTS_WITHIN = 400
# Its page is heavy, and is drawn again for each word.
DRAWS_WITHIN_MS = 120_000
OFFLINE = {
    "OFFLINE_MODE": "true",
    "ENABLE_OLLAMA_API": "false",
    # Leaves out the local models for speech and search, which are not installed.
    "USE_SLIM_DOCKER": "true",
    "RAG_EMBEDDING_ENGINE": "openai",
    "WEBUI_AUTH": "false",
    "WEBUI_SECRET_KEY": "a key that is only for this one test",
}

pytestmark = pytest.mark.timeout(2 * STARTS_WITHIN)


def recipe(proxy_url):
    return {
        "ENABLE_FORWARD_USER_INFO_HEADERS": "true",
        "OPENAI_API_BASE_URLS": f"{proxy_url}/v1;{proxy_url}/v1",
        "OPENAI_API_KEYS": "token;token",
        "OPENAI_API_CONFIGS": json.dumps({"1": {"model_ids": [TITLE_MODEL]}}),
        "TASK_MODEL_EXTERNAL": TITLE_MODEL,
        "DEFAULT_MODEL_METADATA": json.dumps({"capabilities": {"builtin_tools": False}}),
    }


@pytest.fixture
async def title_model(stack):
    async def reply(request):
        message = {"role": "assistant", "content": json.dumps({"title": "Slow revenue", "tags": [], "follow_ups": []})}
        return web.json_response({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/serving-endpoints/chat/completions", reply)
    return await stack.enter_async_context(listening(app, "127.0.0.1", 0))


@pytest.fixture
async def api(start_proxy, simulator, agent, title_model):
    routes = [
        {"name": "scripted", "match": "scripted", "upstream": agent.url, "abandon_after": 1},
        {"name": "titles", "match": TITLE_MODEL, "upstream": title_model, "mode": "relay"},
    ]
    auth = {"identity": "header", "header": "X-OpenWebUI-User-Id", "trusted_proxies": ["127.0.0.1"]}
    api = await start_proxy(simulator, match="supervisor", routes=routes, auth=auth | {"admins": ["tester"]})
    return api.using("token", X_OpenWebUI_User_Id="tester")


@pytest.fixture
async def open_webui(api, http, tmp_path):
    folders = {"DATA_DIR": str(tmp_path), "STATIC_DIR": str(tmp_path / "static")}
    (tmp_path / "static").mkdir()
    command = [ROOT / ".venv-clients-open-webui/bin/python", Path(__file__).with_name("serve.py")]
    with Server(free_port(), command=command, cwd=tmp_path, environ=OFFLINE | folders | recipe(api.url)) as server:

        async def is_up():
            assert server.process.poll() is None, server.log
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with http.get(f"{server.url}/health") as response:
                    return response.ok

        await eventually(is_up, STARTS_WITHIN)
        yield server
        assert "OTHER HOST" not in server.log


@pytest.fixture
async def page(open_webui):
    async with async_playwright() as playwright, await launch(playwright) as browser:
        page = await browser.new_page(service_workers="block")
        page.set_default_timeout(DRAWS_WITHIN_MS)
        await page.route(lambda url: not url.startswith(f"{open_webui.url}/"), lambda route: route.abort())
        await page.goto(open_webui.url)
        await page.get_by_role("button", name="Okay, Let's Go!").click()
        yield page


async def say(page, text):
    await page.locator("#chat-input").fill(text)
    await page.locator("#send-message-button").click()


async def shows(page, text):
    await expect(page.locator(".chat-assistant").last).to_contain_text(text, timeout=DRAWS_WITHIN_MS)


async def ask(page, agent, text):
    await say(page, text)
    return await agent.next_call()


async def test_a_long_task_a_follow_up_an_approval_a_reload_a_failure_and_stop(page, open_webui, api, agent):
    await page.goto(f"{open_webui.url}/?model=supervisor")
    await say(page, "Why did revenue slow?")
    await shows(page, ANSWER_END)
    await expect(page).to_have_title(re.compile("Slow revenue"))
    (turn,) = (await api.get("/v1/responses"))["data"]
    assert (turn["status"], turn["longtask"]["segments"]) == ("completed", 3)
    assert re.fullmatch("[0-9a-f-]{36}", turn["longtask"]["owner"])

    await page.goto(f"{open_webui.url}/?model=scripted")
    call = await ask(page, agent, "Why?")
    await call.finish(*wire.said("Looking."), *wire.step(), *wire.said("It is 42.", "m2"))
    await shows(page, "It is 42.")

    call = await ask(page, agent, "Send that.")
    assert wire.kinds(call.history)[1:-1] == ["assistant", "function_call", "function_call_output", "assistant"]
    await call.finish(*wire.said("Ready."), wire.approval())
    await shows(page, "to allow it")

    call = await ask(page, agent, "approve")
    assert call.history[-1]["approve"] is True
    await call.send(wire.delta("Half of it"))
    await shows(page, "Half of it")
    await page.reload()
    await call.finish(wire.delta(" is sent."))
    await shows(page, "Half of it is sent.")

    call = await ask(page, agent, "Again.")
    await call.finish(*wire.step("c2"), {"error": "A tool broke."})
    await shows(page, "The agent failed while working on this")

    call = await ask(page, agent, "Once more.")
    assert [item["call_id"] for item in call.history if "call_id" in item][-2:] == ["c2", "c2"]
    await call.send(wire.delta("Going"))
    await shows(page, "Going")
    # This closes its connection, and `abandon_after` does the rest.
    await page.get_by_role("button", name="Stop").click()
    await asyncio.wait_for(call.left.wait(), 30)
