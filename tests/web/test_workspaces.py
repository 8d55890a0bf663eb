"""A workspace that fails for a moment, shares its host with others, or stands behind an App."""

import asyncio

import pytest
from aiohttp import web

from proxy.app import listening
from proxy.config.settings import Settings
from proxy.upstream import users
from tests.support import wire
from tests.support.api import eventually

ID = "X-Databricks-Workspace-Id"
DATABRICKS = {"identity": "databricks"}


class Workspace:
    """Takes every token for Ann's, unless `says` has another answer for it. Any other call is a whole turn."""

    def __init__(self):
        self.url, self.says, self.seen = None, {}, []

    async def handle(self, request):
        self.seen.append((request.path_qs, request.headers.getall(ID, [])))
        if request.path != users.ME_PATH:
            return web.Response(body=wire.frame(wire.message("Hi")) + wire.DONE, content_type="text/event-stream")
        answer = self.says.get(request.headers["Authorization"].removeprefix("Bearer "))
        return web.Response(**answer) if answer else web.json_response({"id": "7", "userName": "ann"})


@pytest.fixture
async def workspace(stack):
    mock, app = Workspace(), web.Application()
    app.router.add_route("*", "/{path:.*}", mock.handle)
    mock.url = await stack.enter_async_context(listening(app, "127.0.0.1", 0))
    return mock


@pytest.mark.parametrize(
    "blip",
    [{"status": 429, "headers": {"Retry-After": "0"}}, {"status": 503}, {"text": "{", "content_type": "text/json"}],
    ids=["429", "503", "cut"],
)
async def test_a_new_token_is_told_to_wait_and_is_not_taken_for_a_stranger(
    workspace, agent, start_proxy, monkeypatch, blip
):
    monkeypatch.setattr(users, "_ASK_AGAIN_AFTER_FAILURE", 0.05)
    api = await start_proxy(agent, auth={"workspace": workspace.url})
    old, new = api.using("old"), api.using("new")
    turn_id = await old.start()
    workspace.says["new"] = blip
    for method, path, body in [
        ("POST", f"/v1/responses/{turn_id}/cancel", None),
        ("POST", "/v1/conversations", {}),
        ("POST", "/v1/responses", {"input": "Why?"}),
        ("GET", "/v1/responses", None),
    ]:
        reply = await new.request(method, path, body)
        said = (reply.status, reply.headers["Retry-After"], (await reply.json())["error_code"])
        assert said == (503, "1", "identity_unavailable")
    del workspace.says["new"]

    async def stopped():
        return (await new.request("POST", f"/v1/responses/{turn_id}/cancel")).status == 200

    await eventually(stopped)
    assert await old.get(f"/v1/conversations/{(await new.post('/v1/conversations'))['id']}")


@pytest.mark.parametrize("refusal", [{"status": 401}, {"status": 403, "text": '{"message": "Invalid Token"}'}])
async def test_an_expired_token_gets_401_whether_the_thing_exists_or_not(workspace, start_proxy, refusal):
    api = await start_proxy(workspace, auth=DATABRICKS)
    turn_id, conversation = await api.using("good").start(), await api.using("good").post("/v1/conversations")
    workspace.says["expired"] = refusal
    for path in (
        "responses",
        f"responses/{turn_id}",
        "responses/resp_none",
        "conversations",
        f"conversations/{conversation['id']}",
        "conversations/conv_none",
    ):
        assert (await api.using("expired").get(f"/v1/{path}", expect=401))["error_code"] == "invalid_token"
    await api.using("expired").post(f"/v1/responses/{turn_id}/cancel", expect=401)
    await api.using("good").get("/v1/responses/resp_none", expect=404)


@pytest.mark.parametrize(
    ("answer", "at_first"), [({"status": 403, "text": "Invalid scope"}, 200), ({"status": 401}, 401)]
)
async def test_a_token_that_only_the_agent_accepts_keeps_its_own_turns(workspace, start_proxy, answer, at_first):
    workspace.says["narrow"] = answer
    api = (await start_proxy(workspace, auth=DATABRICKS)).using("narrow")
    await api.get("/v1/responses", expect=at_first)
    turn_id = await api.start()
    assert [each["id"] for each in (await api.get("/v1/responses"))["data"]] == [turn_id] and await api.turn(turn_id)


@pytest.mark.parametrize("rest", ["/?o=123", "?w=123#job", "/serving-endpoints/responses?o=123"])
async def test_the_workspaces_id_goes_on_segments_relays_and_me_and_not_to_sign_in(workspace, start_proxy, rest):
    started = await start_proxy(workspace.url + rest, auth=DATABRICKS)
    api = started.using("ann")
    turn_id = (await api.using(**{ID: "999"}).post("/v1/responses", {"input": "Why?"}))["id"]
    await api.using(**{ID: "999"}).request("GET", "/api/2.0/serving-endpoints")
    await api.request("POST", "/oidc/v1/token")
    assert workspace.seen == [
        (users.ME_PATH, ["123"]),
        ("/serving-endpoints/responses", ["123"]),
        ("/api/2.0/serving-endpoints", ["123"]),
        ("/oidc/v1/token", []),
    ]
    # As the first release stored it, when it dropped the id.
    stored = await started.proxy.state.instance.store.turns.get(turn_id)
    assert stored.turn.owner == f"databricks {workspace.url} 7"


async def test_auth_workspace_says_whose_the_turns_of_an_agent_elsewhere_are(workspace, agent, start_proxy):
    api = await start_proxy(agent, auth={"workspace": f"{workspace.url}/browse?o=5", "allow": ["ann"]})
    stream = await api.using("old").stream(background=True)
    call = await agent.next_call()
    assert (await api.using("new").turn(stream.id))["longtask"]["owner"] == "ann"
    await call.finish(*wire.step(), wire.checkpoint())
    follow_up = await agent.next_call()
    assert follow_up.headers["Authorization"] == "Bearer new" and ID not in follow_up.headers
    assert workspace.seen == [(users.ME_PATH, ["5"])] * 2 and len(agent.calls) == 2
    await asyncio.gather(follow_up.finish(*wire.said("Done")), stream.final())


APP, OWN, NAMED = (
    "https://a-1.aws.databricksapps.com",
    "https://b.cloud.databricks.com",
    "https://c.cloud.databricks.com",
)


@pytest.mark.parametrize(
    ("auth", "upstream", "asked"),
    [
        ({"identity": "header", "trusted_proxies": ["127.0.0.1"]}, APP, None),
        ({"workspace": NAMED}, APP, NAMED),
        (DATABRICKS | {"workspace": NAMED}, "https://alias.example.com", NAMED),
        ({"workspace": NAMED}, OWN, OWN),
    ],
)
def test_which_workspace_speaks_for_a_route(auth, upstream, asked):
    settings = Settings(auth=auth, routes=[{"upstream": upstream}])
    assert settings.workspace_of(settings.routes[0]) == (asked and (asked, None))


@pytest.mark.parametrize(
    ("auth", "route", "said"),
    [
        ({"workspace": APP}, {}, "an App cannot say whose a token is"),
        ({"workspace": NAMED, "identity": "token"}, {}, "workspace applies only with"),
        ({}, {}, "name the App's workspace in auth.workspace"),
        (DATABRICKS, {}, "name the App's workspace in auth.workspace"),
        ({"identity": "token"}, {}, "name the App's workspace in auth.workspace"),
        (DATABRICKS | {"allow": ["ann"]}, {}, "set auth.workspace"),
        ({}, {"upstream": f"{OWN}?o=1", "workspace_id": 2}, "workspace_id differs"),
        ({}, {"upstream": f"{OWN}?o=1%0d%0aX:y"}, "write a workspace's id"),
    ],
)
def test_a_workspace_that_could_not_work_is_refused(auth, route, said):
    with pytest.raises(ValueError, match=said):
        Settings(auth=auth, routes=[{"upstream": APP} | route])
