"""Whose work a tab shows, and what it says of a token that is wrong or missing."""

import pytest
from playwright.async_api import expect

from tests.playground.chat import ANSWER_END, ENDPOINT
from tests.support.api import scenario

TOKENS = {"ada-1": "ada", "ada-2": "ada", "bob-1": "bob"}
IDENTITIES = ["token", pytest.param("databricks", marks=pytest.mark.soak)]


@pytest.fixture
async def workspace(start_simulator):
    return await start_simulator(tokens=TOKENS)


async def test_with_no_token_each_browser_sees_only_its_own(simulator, start_proxy, open_tab):
    api = await start_proxy(simulator, endpoint=ENDPOINT)
    chat = await open_tab(api.url, visitor=None)
    await chat.say("A quick secret?")
    await chat.ends()
    await chat.page.evaluate("sessionStorage.clear()")
    await chat.page.reload()
    await expect(chat.listed).to_have_text(["A quick secret?"])
    assert len({each.headers["x-longtask-visitor"] for each in chat.sent("/v1/|/caller|/render")}) == 1

    await chat.page.evaluate("localStorage.clear()")
    await chat.page.reload()
    await chat.is_("Not found")
    await chat.page.get_by_role("link", name="New conversation").click()
    await chat.say("A quick hello")
    await expect(chat.listed).to_have_text(["A quick hello"])


@pytest.mark.parametrize("identity", IDENTITIES)
async def test_the_next_user_finds_nothing_of_the_one_before(workspace, open_chat, identity):
    chat = await open_chat(workspace, auth={"identity": identity})
    await chat.connect(scenario("short"), token="ada-1")
    await chat.say("Secret one")
    await chat.ends()
    await chat.page.get_by_role("link", name="New conversation").click()
    await chat.ends(turns=0)
    await chat.connect(scenario("approval", "second"))
    await chat.say("Secret two")
    await chat.is_("Awaiting your answer")
    await chat.say("Secret in the queue")
    await chat.box.fill("Secret draft")

    await chat.switch_to(token="bob-1", carry=False)
    await chat.shows("What should the agent work on?")
    await expect(chat.box).to_be_empty()
    await chat.page.go_back()
    await chat.is_("Not found")
    await expect(chat.alert.get_by_role("button")).to_have_text(["Connection", "New thread"])
    everything = await chat.page.content() + await chat.page.evaluate("JSON.stringify(sessionStorage)")
    assert "Secret" not in everything and "ada-1" not in everything
    assert (await chat.api.using("bob-1").get("/v1/conversations"))["data"] == []


@pytest.mark.soak
async def test_a_user_who_changes_behind_a_sign_in_is_noticed_at_the_next_load_or_return(simulator, open_chat):
    auth = {"identity": "header", "header": "X-User", "trusted_proxies": ["127.0.0.1"]}
    chat = await open_chat(simulator, auth=auth, device={"extra_http_headers": {"X-User": "ada"}})
    await chat.box.fill("Secret draft")
    await chat.page.set_extra_http_headers({"X-User": "bob"})
    await chat.page.reload()
    await chat.is_("Ready")
    await expect(chat.box).to_be_empty()

    await chat.say("A quick secret?")
    await chat.ends()
    await chat.page.set_extra_http_headers({"X-User": "ada"})
    await chat.page.evaluate("dispatchEvent(new Event('focus'))")
    await chat.shows("What should the agent work on?")
    assert "secret" not in await chat.page.content()


@pytest.mark.soak
async def test_the_same_users_fresh_token_keeps_her_work(workspace, open_chat):
    chat = await open_chat(workspace, auth={"identity": "databricks"})
    await chat.connect(scenario("short"), token="ada-1")
    await chat.say("Why?")
    await chat.ends()
    await chat.box.fill("half typed")
    await chat.connect(token="ada-2")
    await chat.shows(ANSWER_END)
    await expect(chat.box).to_have_value("half typed")


@pytest.mark.soak
@pytest.mark.parametrize("identity", IDENTITIES)
async def test_the_dialog_names_a_wrong_token_and_keeps_none_unchecked(workspace, open_chat, identity):
    chat = await open_chat(workspace, auth={"identity": identity})
    await chat.try_to_connect(token="wrong")
    await expect(chat.verdict).to_contain_text("refused")
    await chat.cut_off("**/caller")
    await chat.try_to_connect(token="ada-1")
    await expect(chat.verdict).to_contain_text("Nothing was saved")
    stored = await chat.page.evaluate("JSON.stringify(sessionStorage)")
    assert "wrong" not in stored and "ada-1" not in stored


@pytest.mark.soak
async def test_a_token_that_only_the_workspace_doubts_can_be_kept_and_its_failure_offers_the_dialog(
    workspace, open_chat
):
    chat = await open_chat(workspace)
    await chat.try_to_connect(token="wrong")
    await expect(chat.verdict).to_contain_text("Save again")
    await chat.connect()
    await chat.say("Why?")
    await chat.failures.get_by_role("button", name="Connection").click()
    await expect(chat.page.get_by_label("Token", exact=True)).to_have_value("wrong")


@pytest.mark.soak
async def test_a_new_tab_asks_for_the_token_and_then_shows_the_running_turn(workspace, open_chat, open_tab):
    chat = await open_chat(workspace)
    await chat.connect(scenario(hold="tool"), token="ada-1")
    await chat.say("Why?")
    await chat.is_steerable()
    other = await open_tab(chat.url, chat.conversation)
    await expect(other.alert).to_contain_text("This tab has no token")
    await other.alert.get_by_role("button", name="Connection").click()
    await other.connect(token="ada-1")
    await other.is_("Working")
    await expect(other.said).to_have_text(["Why?"])
