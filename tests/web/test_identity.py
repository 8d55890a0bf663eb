import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from proxy.config.route import Route
from proxy.config.settings import ConfigError, Settings
from proxy.gateway.callers import Caller
from proxy.upstream import users
from proxy.upstream.headers import Credential
from tests.support.api import scenario

ANN, ANN_AGAIN, BOB = "token-of-ann", "second-token-of-ann", "token-of-bob"
USERS = {ANN: "ann@example.com", ANN_AGAIN: "ann@example.com", BOB: "bob@example.com"}
KEYS = {"identity": "keys", "keys": [{"name": "ann", "key_env": "A"}, {"name": "bob", "key_env": "B"}]}
VISITOR = "9f4c1d7e02b85a36c7e1f0d94b2a6385"
KEY_VALUES = {"A": "key-of-ann", "B": "key-of-bob"}
HEADER = {"identity": "header", "trusted_proxies": ["127.0.0.0/8"]}


@pytest.fixture
def off_loopback(monkeypatch):
    """The rules for a public address, on a socket that no other machine can reach."""
    monkeypatch.setattr(Settings, "on_loopback", False)


async def sees(api, turn_id):
    listed = turn_id in [each["id"] for each in (await api.get("/v1/responses"))["data"]]
    assert (await api.request("GET", f"/v1/responses/{turn_id}")).status == (200 if listed else 404)
    return listed


async def refused(api):
    """The status and code that both a turn and a relayed call get."""
    turn = await api.request("POST", "/v1/responses", {"input": "Why?"})
    relayed = await api.request("POST", "/v1/responses", {"input": "Why?", "model": "databricks-any"})
    assert (turn.status, await turn.json()) == (relayed.status, await relayed.json())
    return turn.status, (await turn.json())["error_code"]


@pytest.mark.parametrize(
    ("identity", "on_databricks", "kept"),
    [("databricks", False, True), ("auto", True, True), ("auto", False, False), ("token", True, False)],
)
async def test_whether_a_refreshed_token_keeps_its_turns(
    start_simulator, start_proxy, monkeypatch, identity, on_databricks, kept
):
    monkeypatch.setattr(Route, "on_databricks", on_databricks)
    api = await start_proxy(await start_simulator(tokens=USERS), auth={"identity": identity})
    turn_id = await api.using(ANN).start(**scenario("short"))
    assert await sees(api.using(Authorization=f"bearer  {ANN}"), turn_id)
    assert await sees(api.using(ANN_AGAIN), turn_id) == kept
    assert not await sees(api.using(BOB), turn_id) and not await sees(api, turn_id)


async def test_a_running_turn_goes_on_with_its_owners_newest_token(start_simulator, start_proxy):
    workspace = await start_simulator(tokens=USERS)
    api = await start_proxy(workspace, auth={"identity": "databricks", "admins": ["bob@example.com"]})
    stream = await api.using(ANN).stream(**scenario(hold="checkpoint"))
    await workspace.wait("task", "holding")
    await workspace.delete(f"/simulator/tokens/{ANN}")
    for token in (ANN_AGAIN, ANN, BOB):
        await api.using(token).turn(stream.id)
    await workspace.release("task")
    assert (await stream.final())["status"] == "completed"
    assert (await workspace.task("task"))["tokens"] == [ANN, ANN_AGAIN, ANN_AGAIN]


async def test_where_the_workspace_will_not_say_the_token_is_the_owner(simulator, start_proxy):
    api = await start_proxy(simulator, auth={"identity": "databricks"})
    turn_id = await api.using(ANN).start(**scenario("short"))
    assert await sees(api.using(ANN), turn_id) and not await sees(api.using(ANN_AGAIN), turn_id)


async def test_the_same_user_on_another_workspace_is_another_owner(start_simulator, start_proxy):
    first, second = await start_simulator(tokens={ANN: "ann"}), await start_simulator(tokens={BOB: "ann"})
    other = {"name": "other", "upstream": second.url}
    api = await start_proxy(first, match="mas-*", routes=[other], auth={"identity": "databricks"})
    turn_id = await api.using(ANN).start(model="mas-1", **scenario("short"))
    assert await sees(api.using(ANN), turn_id) and not await sees(api.using(BOB), turn_id)


async def test_the_workspace_is_asked_once_and_again_later_and_its_outage_parts_nobody(agent, start_proxy, monkeypatch):
    monkeypatch.setattr(users, "_ASK_AGAIN_AFTER_FAILURE", 0)
    api = (await start_proxy(agent, auth={"identity": "databricks"})).using(ANN)

    async def answered(reply, request):
        asking = asyncio.ensure_future(request)
        call = await agent.next_call()
        assert (call.path, call.headers["Authorization"]) == (users.ME_PATH, f"Bearer {ANN}")
        call.respond(reply)
        return await asking

    await answered(web.json_response({"id": "1"}), asyncio.gather(*(api.get("/v1/responses") for _ in range(5))))
    await api.get("/v1/conversations")
    assert len(agent.calls) == 1
    monkeypatch.setattr(users, "ASK_AGAIN_AFTER", 0)
    api = (await start_proxy(agent, auth={"identity": "databricks"}, store={"url": "sqlite://"})).using(ANN)
    created = await answered(web.json_response({"id": "1"}), api.post("/v1/conversations"))
    path = f"/v1/conversations/{created['id']}"
    await answered(web.Response(status=503), api.get(path))
    # With no answer remembered, the workspace is asked whose the token is, and then whether it is refused.
    missing = asyncio.create_task(api.get(path, expect=404))
    (await agent.next_call()).respond(web.Response(status=403))
    await answered(web.Response(status=403), missing)


async def test_a_workspace_at_an_ipv6_address_knows_its_own_users():
    async def answer(workspace, token):
        return users.Answer(users.User("1", "ann"))

    settings = Settings(auth={"identity": "databricks"}, routes=[{"upstream": "[::1]:8081"}])
    caller = Caller(settings, SimpleNamespace(answer=answer), {}, Credential(), token=ANN)
    assert await caller.owns(await caller.owner())


async def test_a_caller_with_no_credential_reaches_things_by_id_and_lists_nothing(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = (await api.post("/v1/conversations"))["id"]
    turn_id = await api.start(conversation=conversation)
    for caller in (api, api.using(X_Longtask_Visitor=VISITOR)):
        assert await caller.turn(turn_id) and await caller.get(f"/v1/conversations/{conversation}/items")
        for path in ("responses", "responses?owner=local", "responses?state=running", "conversations?mine=true"):
            assert (await caller.get(f"/v1/{path}"))["data"] == []
        await caller.get(f"/v1/responses?after={turn_id}", expect=400)
        await caller.get(f"/v1/conversations?after={conversation}", expect=400)
    assert not await sees(api.using(ANN), turn_id)


async def test_a_visitor_owns_its_turns_and_its_secret_stays_here(agent, start_proxy, tmp_path):
    api = await start_proxy(agent)
    visitor = api.using(X_Longtask_Visitor=VISITOR)
    turn_id = await visitor.start()
    assert VISITOR not in str((await agent.next_call()).headers)
    assert await sees(visitor, turn_id)
    for other in (api, api.using(X_Longtask_Visitor=VISITOR[::-1]), visitor.using(ANN), api.using(VISITOR)):
        assert not await sees(other, turn_id)
    assert not any(VISITOR.encode() in file.read_bytes() for file in tmp_path.glob("longtask.db*"))
    assert "32 characters" in (await api.using(X_Longtask_Visitor="me").get("/v1/responses", expect=400))["message"]


async def test_a_visitors_repeat_joins_its_turn_in_a_conversation_of_nobodys(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = (await api.post("/v1/conversations"))["id"]
    visitor = api.using(X_Longtask_Visitor=VISITOR, Idempotency_Key="1")
    assert await visitor.start(conversation=conversation) == await visitor.start(conversation=conversation)


@pytest.mark.parametrize(
    ("item_id", "is_found"),
    [
        ("msg_1", False),
        ("msg_000000000000000000000000001", False),
        ("the-payslip-of-the-first-of-march-2026", False),
        ("run--7c1e4b0a-93d2-4f6e-8a57-d0b3c92e16f4", True),
        ("msg_5be0a7713c9d42f8b6e1094ad7c3f285_1", True),
    ],
)
async def test_with_no_credential_only_a_random_id_refers_to_an_item(agent, start_proxy, item_id, is_found):
    api = await start_proxy(agent)
    for caller, finds in ((api, is_found), (api.using(ANN), True)):
        await caller.post("/v1/conversations", {"items": [{"id": item_id, "role": "assistant", "content": "4,200"}]})
        body = {"items": [{"type": "item_reference", "id": item_id}]}
        await caller.post("/v1/conversations", body, expect=200 if finds else 400)


async def test_with_no_credential_a_key_joins_only_the_very_same_request(agent, start_proxy):
    api = (await start_proxy(agent)).using(Idempotency_Key="1")
    ann = api.using(X_Api_Key="ann")
    assert await ann.start() == await ann.start()
    for other in (api, api.using(X_Api_Key="bob")):
        await other.post("/v1/responses", {"input": "Why?", "background": True}, expect=409)


async def test_off_loopback_a_token_is_required_but_not_to_sign_in(simulator, start_proxy, off_loopback):
    api = await start_proxy(simulator)
    assert await refused(api) == await refused(api.using(Authorization="Bearer ")) == (401, "credential_required")
    assert await api.get("/.well-known/databricks-config") and await api.using(ANN).get("/v1/responses")
    assert await refused(api.using(X_Longtask_Visitor=VISITOR)) == (401, "credential_required")


async def test_token_header_names_the_owner_and_goes_upstream_as_authorization(agent, start_proxy):
    api = (await start_proxy(agent, auth={"token_header": "X-Forwarded-Access-Token"})).using("the-platforms-own")
    turn_id = await api.using(X_Forwarded_Access_Token=ANN).start()
    sent = (await agent.next_call()).headers
    assert sent["Authorization"] == f"Bearer {ANN}" and "X-Forwarded-Access-Token" not in sent
    assert not await sees(api.using(X_Forwarded_Access_Token=BOB), turn_id)


@pytest.mark.parametrize(("setting", "name"), [({}, "X-Forwarded-User"), ({"header": "Remote-User"}, "Remote-User")])
async def test_a_trusted_header_names_the_owner_and_stays_here(agent, start_proxy, setting, name):
    api = await start_proxy(agent, auth=HEADER | setting)
    turn_id = await api.using(ANN, **{name: "ann", "X-Forwarded-Email": "ann@example.com"}).start()
    sent = (await agent.next_call()).headers
    assert sent["Authorization"] == f"Bearer {ANN}" and name not in sent and "X-Forwarded-Email" not in sent
    assert await sees(api.using(**{name: "ann"}), turn_id) and not await sees(api.using(ANN, **{name: "bob"}), turn_id)
    assert await refused(api.using(ANN)) == (401, "credential_required")
    assert (await api.session.get(f"{api.url}/v1/responses", headers=[(name, "ann"), (name, "bob")])).status == 401


async def test_the_header_counts_only_from_a_trusted_socket_peer(agent, start_proxy):
    api = await start_proxy(agent, auth=HEADER | {"trusted_proxies": ["10.0.0.0/8"]})
    assert await refused(api.using(X_Forwarded_User="ann", X_Forwarded_For="10.0.0.1")) == (401, "credential_required")
    assert not agent.calls


async def test_a_key_names_the_owner_and_never_goes_upstream(agent, start_proxy):
    rotated = KEYS | {"keys": [*KEYS["keys"], {"name": "ann", "key_env": "A2"}]}
    api = await start_proxy(agent, auth=rotated, environ=KEY_VALUES | {"A2": "new-key-of-ann\n"})
    turn_id = await api.using("key-of-ann", X_Api_Key="key-of-ann").start()
    assert "key-of-ann" not in str((await agent.next_call()).headers)
    await api.using(ANN, X_Longtask_Key="key-of-ann").start()
    sent = (await agent.next_call()).headers
    assert sent["Authorization"] == f"Bearer {ANN}" and "key-of-ann" not in str(sent)
    assert await sees(api.using("new-key-of-ann"), turn_id) and not await sees(api.using("key-of-bob"), turn_id)
    assert await refused(api) == await refused(api.using("key-of-an")) == (401, "invalid_key")
    assert len(agent.calls) == 2


@pytest.mark.parametrize(("environ", "said"), [({"A": "x"}, "B must be set"), ({"A": "x", "B": "x"}, "same value")])
async def test_keys_that_cannot_tell_callers_apart_stop_the_start(agent, start_proxy, environ, said):
    with pytest.raises(ConfigError, match=said):
        await start_proxy(agent, auth=KEYS, environ=environ)


async def test_an_allow_list_turns_everybody_else_away(start_simulator, start_proxy):
    workspace = await start_simulator(tokens=USERS)
    api = await start_proxy(workspace, auth={"identity": "databricks", "allow": ["Ann@Example.com"]})
    for outsider in (api, api.using(BOB), api.using("ann@example.com"), api.using(X_Forwarded_User="ann@example.com")):
        assert await refused(outsider) == (403, "caller_not_allowed")
    assert await workspace.get("/simulator/tasks") == {}
    assert await api.using(ANN).start(**scenario("short"))


@pytest.mark.parametrize("auth", [{"identity": "databricks"}, HEADER], ids=["databricks", "header"])
async def test_bytes_that_are_not_text_in_a_token_or_name_break_nothing(simulator, start_proxy, auth):
    api = await start_proxy(simulator, auth=auth)
    reader, writer = await asyncio.open_connection("127.0.0.1", api.url.rpartition(":")[2])
    body = b'{"input": "A quick one"}'
    writer.write(
        b"POST /v1/responses HTTP/1.0\r\nAuthorization: Bearer \xff\xfe\r\nX-Forwarded-User: J\xf6rg '--\r\n"
        b"User-Agent: \xe9\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
    assert b'"status":"completed"' in await reader.read()
    writer.close()
