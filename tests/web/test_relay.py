import asyncio
import gzip

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from proxy.web.api import BASES
from tests.support import wire
from tests.support.api import CLOSED, INSIDER

CHAT = b'{ "messages":[{"role": "user", "content": "\\u00e9"}], "n": 1.0 }'
ITEMS = b'{"input": [{"role": "user", "content": "Why?"}], "model": "%b"}'
OWN = {"credentials": "token", "token_env": "T", "match": "mas-*", "environ": {"T": "the-routes-own"}}


def send(api, path, data=None, method=None, **options):
    """The path goes out exactly as it is written."""
    url, method = URL(api.url + path, encoded=True), method or ("POST" if data else "GET")
    return asyncio.ensure_future(api.session.request(method, url, data=data, headers=api.headers, **options))


async def relayed(api, agent, path, data=None, reply=None, **options):
    asking = send(api, path, data, **options)
    call = await agent.next_call()
    call.respond(web.Response(text="ok") if reply is None else reply)
    return call, await asking


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("/.well-known/databricks-config", None),
        ("/oidc/v1/token", b"grant_type=client_credentials"),
        ("/api/2.0/serving-endpoints", None),
        ("/api/2.0/serving-endpoints/mas-1/config:get?a=%2F+b&a=", None),
        ("/serving-endpoints/chat/completions", CHAT),
        ("/serving-endpoints/mas-1/invocations", CHAT),
        ("/serving-endpoints/mas-1/invocations", b'{"input": ["embed", "these"]}'),
        ("/serving-endpoints/databricks-llm/invocations", ITEMS % b"mas-1"),
        ("/serving-endpoints/payroll/invocations", b"\x00\xff not JSON"),
        ("/serving-endpoints/responses", ITEMS % b"payroll"),
        ("/ai-gateway/mlflow/v1/responses", ITEMS % b"databricks-llm"),
    ],
)
async def test_other_calls_pass_untouched_and_without_the_routes_credential(agent, start_proxy, path, data):
    api = (await start_proxy(agent, auth=CLOSED, **OWN)).using(
        X_Custom="kept", Connection="X-Hop", X_Hop="dropped", **INSIDER
    )
    call, reply = await relayed(api, agent, path, data)
    assert (call.request.raw_path, call.data, await reply.text()) == (path, data or b"", "ok")
    assert call.headers["X-Custom"] == "kept" and call.headers["Host"] == agent.url.removeprefix("http://")
    assert "Authorization" not in call.headers and "X-Hop" not in call.headers
    assert (await api.get("/v1/responses"))["data"] == []


async def test_the_reply_passes_untouched(agent, start_proxy):
    body = gzip.compress(bytes(range(256)) * 4096)
    headers = [("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Retry-After", "7")]
    theirs = web.Response(status=429, body=body, headers=headers, content_type="text/html")
    api = (await start_proxy(agent)).using("the-callers")
    call, reply = await relayed(api, agent, "/oidc/x", reply=theirs, auto_decompress=False)
    assert (reply.status, await reply.read(), call.headers["Authorization"]) == (429, body, "Bearer the-callers")
    assert set(headers) <= set(reply.headers.items()) and reply.headers["Content-Security-Policy"] == "sandbox"
    assert len(agent.calls) == 1


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("DELETE", 204), ("GET", 304)])
async def test_a_reply_without_a_body_stays_so(agent, start_proxy, method, status):
    theirs = web.Response(status=status, text="body" if method == "HEAD" else None)
    call, reply = await relayed(await start_proxy(agent), agent, "/oidc/x", reply=theirs, method=method)
    assert (call.request.method, reply.status, await reply.read()) == (method, status, b"")


async def test_a_relay_route_streams_checkpoints_as_they_come(agent, start_proxy):
    asking = send(await start_proxy(agent, mode="relay"), "/v1/responses", ITEMS % b"mas-1")
    call, frame = await agent.next_call(), b"event: x\r\n" + wire.frame(wire.checkpoint())
    await call.send(frame)
    reply = await asking
    assert await reply.content.readexactly(len(frame)) == frame and reply.headers["X-Accel-Buffering"] == "no"
    await call.finish()
    assert await reply.read() == wire.DONE and len(agent.calls) == 1
    assert (call.path, call.data) == ("/serving-endpoints/responses", ITEMS % b"mas-1")


@pytest.mark.parametrize("who", ["the agent", "the client", "idle_timeout"])
async def test_a_break_on_one_side_reaches_the_other(agent, start_proxy, who):
    asking = send(await start_proxy(agent, idle_timeout=1 if who == "idle_timeout" else 0), "/oidc/x")
    call = await agent.next_call()
    await call.send(wire.delta("Half"))
    reply = await asking
    if who == "the client":
        reply.close()
    else:
        if who == "the agent":
            call.cut()
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    await call.closed_by_proxy()


async def test_a_host_that_does_not_answer_is_named(agent, start_proxy):
    error = await (await start_proxy(agent, idle_timeout=0.05)).get("/oidc/x", expect=504)
    assert error["error_code"] == "agent_unreachable" and "no answer in 0.05 s" in error["message"]


async def test_paths_are_judged_after_normalising(agent, start_proxy):
    api = await start_proxy(agent)
    for path in (
        "/api/2.0/secrets/list",
        "/oidcx",
        "/oidc/../api/2.0/secrets/list",
        "/oidc/%2e%2e/api/2.0/secrets/list",
        "/oidc/..%2Fapi/2.0/secrets/list",
        "/oidc/..;/api/2.0/secrets/list",
        "/oidc/..%5Capi",
        "/oidc/a%0d%0aX:%20y",
    ):
        assert (await (await send(api, path)).json())["error_code"] == "not_found", path
    assert not agent.calls
    for path, sent in (("//oidc/./a//b/../c", "/oidc/a/c"), ("/oidc/%252e%252e/a%3Fb", "/oidc/%252e%252e/a%3Fb")):
        assert (await relayed(api, agent, path))[0].request.raw_path == sent


@pytest.mark.parametrize("path", ["//v1//responses", "/v1/responses/", "/serving-endpoints/mas-1/invocations/"])
async def test_a_stray_slash_still_starts_a_turn(simulator, start_proxy, path):
    reply = await send(await start_proxy(simulator), path, ITEMS % b"mas-1")
    assert (await reply.json())["longtask"]["segments"] == 3


async def test_relay_paths_replace_the_default_ones(agent, start_proxy):
    api = await start_proxy(agent, server={"relay_paths": ["/api/2.0/mlflow/*"]})
    assert (await relayed(api, agent, "/api/2.0/mlflow/traces"))[1].status == 200
    await api.get("/oidc/x", expect=404)


async def test_a_call_goes_to_its_routes_host_else_to_the_first(agent, simulator, start_proxy):
    api = await start_proxy(agent, match="mas-*", routes=[{"name": "b", "upstream": simulator.url, "match": "b-*"}])
    assert (await api.get("/api/2.0/serving-endpoints/b-1"))["name"] == "b-1" and not agent.calls
    assert (await relayed(api, agent, "/api/2.0/serving-endpoints/c-1"))[1].status == 200


async def test_one_callers_cookie_is_not_sent_for_another(agent, start_proxy):
    # A jar ignores the cookies of a bare IP address.
    api = await start_proxy(agent.url.replace("127.0.0.1", "localhost"))
    await relayed(api, agent, "/oidc/x", reply=web.Response(headers={"Set-Cookie": "session=ann; Path=/"}))
    assert "Cookie" not in (await relayed(api, agent, "/oidc/x"))[0].headers
    await api.start()
    assert "Cookie" not in (await agent.next_call()).headers


@pytest.mark.parametrize(("path", "status"), [("/oidc/x", 307), ("/v1/responses", 504)])
async def test_no_redirect_is_followed(agent, start_proxy, path, status):
    moved = web.Response(status=307, headers={"Location": f"{agent.url}/elsewhere"})
    _, reply = await relayed(await start_proxy(agent), agent, path, ITEMS % b"mas-1", moved, allow_redirects=False)
    assert reply.status == status and len(agent.calls) == 1
    assert "/elsewhere" in reply.headers.get("Location", await reply.text())


@pytest.mark.parametrize("name", ["compact", "input_tokens"])
async def test_a_call_beside_responses_is_relayed_under_every_prefix(agent, start_proxy, name):
    api = (await start_proxy(agent, server={"relay_paths": []}, auth=CLOSED, **OWN)).using("the-callers", **INSIDER)
    for base in BASES:
        call, reply = await relayed(api, agent, f"{base}/responses/{name}", ITEMS % b"mas-1")
        place = base if base.startswith("/ai-gateway/") else "/serving-endpoints"
        assert (call.path, call.data, await reply.text()) == (f"{place}/responses/{name}", ITEMS % b"mas-1", "ok")
        assert call.headers["Authorization"] == "Bearer the-callers"


@pytest.mark.parametrize(
    ("upstream", "sent"),
    [
        ("/openai/v1/responses?v=1", "/openai/v1/responses/compact?v=1&a=b"),
        ("/invocations", "/responses/compact?a=b"),
        ("/serving-endpoints/mas-1/invocations", "/serving-endpoints/responses/compact?a=b"),
    ],
)
async def test_it_goes_beside_the_upstream_of_its_models_route(agent, simulator, start_proxy, upstream, sent):
    api = await start_proxy(simulator, match="a", routes=[{"name": "b", "upstream": agent.url + upstream}])
    assert (await relayed(api, agent, "/v1/responses/compact?a=b", ITEMS % b"mas-1"))[0].path == sent


async def test_a_table_with_more_rows_than_a_turn_may_have_items_is_relayed(agent, start_proxy):
    api, path = await start_proxy(agent), "/serving-endpoints/model/invocations"
    rows = b"[" + b"{}," * 250_000
    for table in (b'{"params": {}, "instances": %b{}]}' % rows, b'{"dataframe_records": %b{"input": 1}]}' % rows):
        call, reply = await relayed(api, agent, path, table)
        assert (call.data, reply.status) == (table, 200)
    assert (await send(api, path, b'{"input": %b{}]}' % rows)).status == 413
