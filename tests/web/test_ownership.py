"""Every route of the router, walked by somebody who does not own what it names."""

import re

import pytest

from proxy.web.application import proxy_application
from tests.support import wire
from tests.support.api import scenario

NAMES = ("ann", "bob", "root", "olga")
NAMED = ["databricks", "header", "keys"]
IDENTITIES = {
    "token": {},
    "databricks": {"admins": ["root"], "operators": ["olga"]},
    "header": {"admins": ["root"], "operators": ["olga"], "trusted_proxies": ["127.0.0.1"]},
    "keys": {"admins": ["root"], "operators": ["olga"], "keys": [{"name": name, "key_env": name} for name in NAMES]},
}
SECRET = "only-for-ann"
FILTERS = ("summary=true", "state=waiting", "status=completed", "route=supervisor", "created_after=1")


class Scene:
    """Ann has an ended turn, a waiting one, and a running one with a steer. Each is in a conversation."""

    def __init__(self, api, workspace):
        self.api, self.workspace, self.things = api, workspace, []

    def person(self, name):
        return self.api.using(f"token-{name}", X_Forwarded_User=name, X_Longtask_Key=f"key-{name}")

    async def set_up(self):
        ann = self.person("ann")
        for name, hold, until in (
            ("short", [], "response.completed"),
            ("approval", [], "waiting"),
            ("long", "tool", ""),
        ):
            conversation = (await ann.post("/v1/conversations", {"metadata": {"title": SECRET}}))["id"]
            turn = await ann.using(Idempotency_Key=name).start(
                SECRET, conversation=conversation, **scenario(name, name, hold=hold)
            )
            await ((await ann.resume(turn)).until(until) if until else self.workspace.wait(name, "holding"))
            item = (await ann.get(f"/v1/conversations/{conversation}/items"))["data"][-1]["id"]
            self.things.append({"responses": turn, "conversations": conversation, "item_id": item})
        self.steer = (await ann.steer(turn, SECRET))["id"]
        self.approval = (await ann.turn(self.things[1]["responses"]))["longtask"]["pending"][0]["id"]
        return self

    async def as_ann_sees_it(self):
        ann = self.person("ann")
        paths = [f"/v1/conversations/{each['conversations']}/items" for each in self.things[:2]]
        turns = [
            (each["id"], each["status"], each["longtask"]["steering"])
            for each in (await ann.get("/v1/responses"))["data"]
        ]
        conversations = [(each["id"], each["metadata"]) for each in (await ann.get("/v1/conversations"))["data"]]
        requests = {key: task["requests"] for key, task in (await self.workspace.get("/simulator/tasks")).items()}
        return turns, conversations, requests, [await ann.get(path) for path in paths]

    def requests(self):
        """Each with a body that its owner could send, and whether it names one of Ann's things."""
        bodies = {
            "steer": {"input": "Mine now"},
            "answers": {"id": self.approval, "approve": True},
            "items": {"items": [wire.user("Mine now")]},
        }
        for route in proxy_application(self.api.proxy.state).router.routes():
            method, template = route.method, route.resource.canonical
            for thing in self.things if method not in ("HEAD", "*") else ():
                if kind := re.search(r"(\w+)/\{id\}", template):
                    path = template.format(id=thing[kind[1]], item_id=thing["item_id"], steer_id=self.steer)
                    body = {"metadata": {}} if path.endswith(thing["conversations"]) else {}
                    yield method, path, bodies.get(path.rpartition("/")[2], body) if method == "POST" else None, True
                elif method == "POST" and template.endswith(("/responses", "/invocations")):
                    for key, kind in (("conversation", "conversations"), ("previous_response_id", "responses")):
                        yield method, template.format(name="x"), {"input": [wire.user("Hi")], key: thing[kind]}, True
                elif method == "GET" and thing is self.things[0]:
                    yield method, re.sub(r"\{.*\}", "x", template), None, False


@pytest.fixture
def scene(start_simulator, start_proxy):
    async def set_up(identity):
        workspace = await start_simulator(tokens={f"token-{name}": name for name in NAMES})
        auth, keys = {"identity": identity} | IDENTITIES[identity], {name: f"key-{name}" for name in NAMES}
        return await Scene(await start_proxy(workspace, auth=auth, environ=keys, approvals="hold"), workspace).set_up()

    return set_up


@pytest.mark.parametrize("identity", [*NAMED, "token"])
async def test_another_owner_gets_nothing_from_any_route(scene, identity):
    scene = await scene(identity)
    before, bob, walked = await scene.as_ann_sees_it(), scene.person("bob"), 0
    for method, path, body, names_a_thing in scene.requests():
        reply = await bob.request(
            method, path, body, params={"stream": "true"} if re.search(r"resp_\w+$", path) else {}
        )
        text = await reply.text()
        assert SECRET not in text, (method, path)
        if names_a_thing:
            walked += 1
            assert reply.status in (400, 404) and re.search("(response|conversation)_not_found", text), (method, path)
        else:
            assert not any(each in text for thing in scene.things for each in thing.values()), path
    for query in FILTERS:
        assert len((await scene.person("ann").get(f"/v1/responses?{query}"))["data"]) >= 1
        assert (await bob.get(f"/v1/responses?{query}"))["data"] == []
    owner = (await scene.person("ann").turn(scene.things[0]["responses"]))["longtask"]["owner"]
    assert (await bob.get(f"/v1/responses?owner={owner}"))["data"] == []
    await bob.get(f"/v1/responses?state=running&after={scene.things[0]['responses']}", expect=400)
    assert walked > 300 and await scene.as_ann_sees_it() == before
    own = await bob.using(Idempotency_Key="short").start(SECRET, **scenario("short", "bobs"))
    assert own != scene.things[0]["responses"]


@pytest.mark.parametrize("identity", NAMED)
async def test_an_admin_reads_everything_and_changes_nothing(scene, identity):
    scene = await scene(identity)
    before, root = await scene.as_ann_sees_it(), scene.person("root")
    for method, path, body, names_a_thing in scene.requests():
        if names_a_thing or path.endswith(("/responses", "/conversations")):
            reply = await root.call(method, path, body, expect=200 if method == "GET" else 403)
            assert names_a_thing or len(reply["data"]) == 3
    assert await scene.as_ann_sees_it() == before


@pytest.mark.parametrize("identity", NAMED)
async def test_an_operator_may_also_stop_and_nothing_more(scene, identity):
    scene = await scene(identity)
    before, olga = await scene.as_ann_sees_it(), scene.person("olga")
    for method, path, body, names_a_thing in scene.requests():
        if names_a_thing and not path.endswith("/cancel"):
            await olga.call(method, path, body, expect=200 if method == "GET" else 403)
    assert await scene.as_ann_sees_it() == before

    ended, waiting, running = [(await olga.stop(each["responses"]))["longtask"] for each in scene.things]
    assert (ended["state"], ended["stopped_by"]) == ("completed", None)
    for status in (waiting, running):
        assert (status["state"], status["owner"], status["stopped_by"]) == ("cancelled", "ann", "olga")
    assert (await scene.person("ann").turn(scene.things[2]["responses"]))["longtask"] == running
    assert [steer["state"] for steer in running["steering"]] == ["returned"]


async def test_an_operator_stops_a_turn_that_another_instance_runs(agent, start_proxy, postgres_store):
    auth = {"identity": "header"} | IDENTITIES["header"]
    holder, other = [await start_proxy(agent, store=postgres_store, auth=auth) for _ in range(2)]
    turn_id = await holder.using(X_Forwarded_User="ann").start()
    call = await agent.next_call()
    await other.using(X_Forwarded_User="root").post(f"/v1/responses/{turn_id}/cancel", expect=403)
    assert (await other.using(X_Forwarded_User="olga").stop(turn_id))["longtask"]["stopped_by"] == "olga"
    await call.closed_by_proxy()
