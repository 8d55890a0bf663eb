"""The page's own addresses, with no browser."""

import pytest

from proxy.web.playground import markdown, rendering


@pytest.fixture
async def api(agent, start_proxy):
    return await start_proxy(agent)


async def test_the_page_has_a_strict_policy_and_shorter_addresses_lead_to_it(api):
    for path in ("/", "/playground", "/playground/"):
        reply = await api.request("GET", path)
        assert (reply.url.path, reply.content_type) == ("/playground/", "text/html")
    policy = reply.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    await api.get("/playground/markdown.py", expect=404)


async def test_it_can_be_turned_off(agent, start_proxy):
    api = await start_proxy(agent, server={"playground": False})
    for path in ("/", "/playground/", "/playground/config"):
        await api.get(path, expect=404)


@pytest.mark.parametrize(
    ("path", "route", "endpoints"),
    [
        ("", {}, []),
        ("", {"match": "mas-*"}, []),
        ("", {"match": "mas-1"}, ["mas-1"]),
        ("", {"endpoint": "mas-2"}, ["mas-2"]),
        ("", {"endpoint": "mas-2", "match": "sales"}, ["sales"]),
        ("/invocations", {}, ["supervisor"]),
        ("", {"agent": "durable", "name": "app"}, ["app"]),
    ],
)
async def test_the_config_offers_only_names_that_reach_an_agent(agent, start_proxy, path, route, endpoints):
    config = await (await start_proxy(agent.url + path, **route)).get("/playground/config")
    assert (config["endpoints"], config["more_endpoints"]) == (endpoints, not endpoints)
    assert "127.0.0.1" not in str(config)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("<b>x</b>", "&lt;b&gt;x&lt;/b&gt;"),
        ("![<b>](https://example.com/a.png)", "![&lt;b&gt;](https://example.com/a.png)"),
        ("[a](JavaScript:x) [b](data:image/png;base64,x) [c](/v1) [d](//example.com)", None),
        ("[^1]: orders.pdf", None),
        ("[a](https://example.com)", '<a href="https://example.com" target="_blank" rel="noopener noreferrer">a</a>'),
    ],
)
async def test_only_web_links_become_markup(api, text, html):
    assert await api.post("/playground/render", {"texts": [text]}) == {"html": [f"<p>{html or text}</p>\n"]}


async def test_rendering_refuses_bad_and_oversized_input(api):
    for texts in ("text", [1], [""] * (rendering.MAX_TEXTS + 1)):
        assert "texts" in (await api.post("/playground/render", {"texts": texts}, expect=400))["message"]
    await api.post("/playground/render", {"texts": ["x" * rendering.MAX_CHARACTERS, "x"]}, expect=413)
    assert len((await api.post("/playground/render", {"texts": ["half \ud83d", "\0"]}))["html"]) == 2


async def test_rendering_is_refused_while_too_many_requests_wait(api, monkeypatch):
    monkeypatch.setattr(rendering, "MAX_WAITING", 0)
    assert (await api.post("/playground/render", {"texts": []}, expect=503))["error_code"] == "renderer_busy"


async def test_rendering_needs_the_same_credential_as_the_api(agent, start_proxy):
    auth = {"identity": "keys", "keys": [{"name": "ada", "key_env": "KEY"}]}
    api = await start_proxy(agent, auth=auth, environ={"KEY": "a-long-enough-key-for-ada"})
    await api.post("/playground/render", {"texts": []}, expect=401)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{'  ' * depth}- item\n" for depth in range(40)) + "\nAfter",
        ">" * 70 + " quote",
        "| a | b |\n|---|---|\n| `x|y` | lost |",
        "> a | b\r\n> ---|---\r\n> 1 | 2 | lost",
    ],
)
def test_a_text_that_would_lose_words_is_not_rendered(text):
    assert markdown.to_html([text]) == [None]


def test_tables_that_lose_nothing_are_rendered_and_items_keep_their_numbers():
    tables = "| a | b |\n|---|---|\n| x\\|y | z | |\n| short |\n\n> | a |\n> |---|\n> | 1 |"
    html, numbered, ones = markdown.to_html([tables, "2. a\n7. b", "1. a\n1. b"])
    assert html.count("<table>") == 2 and '<li value="7">b' in numbered and "value" not in ones


def test_a_text_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(markdown, "CPU_SECONDS", 0.1)
    sparse_table = "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "|b\n" * 250 + "\n"
    assert markdown.to_html(["quick", sparse_table * 100]) == ["<p>quick</p>\n", None]
