"""New settings under running turns."""

import pytest

from proxy.config.settings import ConfigError
from tests.support import wire
from tests.support.api import CLOSED, INSIDER, scenario
from tests.support.configured import in_process

ENVIRON = {"OLD": "the-old-token", "NEW": "the-new-token", "A": "key-of-ann", "B": "key-of-bob"}


def keys(**names):
    return {"identity": "keys", "keys": [{"name": name, "key_env": variable} for name, variable in names.items()]}


@pytest.fixture
def start(stack, http, store_settings):
    async def closed_unless_told(**tables):
        api = await in_process(stack, http, store_settings, ENVIRON, **{"auth": CLOSED} | tables)
        api.headers = INSIDER
        return api

    return closed_unless_told


@pytest.fixture
def route(agent):
    def make(name="a", path="/old", token_env="OLD", **more):
        own = {"credentials": "token", "token_env": token_env, "approvals": "hold"}
        return {"name": name, "match": name, "upstream": agent.url + path, **own, **more}

    return make


@pytest.mark.parametrize("name", ["a", "b"], ids=["pointed elsewhere", "removed"])
async def test_a_turn_keeps_its_agent_and_credential_also_across_an_approval(agent, start, route, name):
    api = await start(routes=[route()])
    stream = await api.stream(model="a", background=True)
    first = await agent.next_call()
    await first.send(*wire.step())
    await stream.until("response.output_item.done")
    assert await api.reload(routes=[route(name, "/new", "NEW")]) == ["routes"]
    assert 'longtask_turns_running{route="a"} 1' in await (await api.request("GET", "/metrics")).text()
    await first.finish(wire.checkpoint())
    await (await agent.next_call()).finish(wire.approval())
    await stream.until("waiting")
    await api.reload(routes=[route(name, "/newer", "NEW")])
    await api.answer(stream.id, "ap1", approve=True)
    await (await agent.next_call()).finish(*wire.said("Done"))
    assert (await stream.final())["status"] == "completed"
    await api.start(model=name)
    await agent.next_call()
    sent = [(call.path, call.headers["Authorization"]) for call in agent.calls]
    assert sent == [("/old", "Bearer the-old-token")] * 3 + [("/newer", "Bearer the-new-token")]
    assert f'longtask_retries_total{{route="{name}"}} 0' in await (await api.request("GET", "/metrics")).text()


async def test_a_waiting_turn_gets_the_new_token_of_a_route_that_leads_to_the_same_agent(agent, start, route):
    api = await start(routes=[route()])
    stream = await api.stream(model="a", background=True)
    await (await agent.next_call()).finish(wire.approval())
    await stream.until("waiting")
    await api.reload(routes=[route(token_env="NEW")])
    await api.answer(stream.id, "ap1", approve=True)
    assert (await agent.next_call()).headers["Authorization"] == "Bearer the-new-token"


async def test_keys_admins_and_limits_apply_from_the_next_request(agent, start):
    api = await start(routes=[{"upstream": agent.url}], auth=keys(ann="A"))
    ann, bob = api.using("key-of-ann"), api.using("key-of-bob")
    turn_id = await ann.start()
    await bob.get("/v1/responses", expect=401)
    await api.reload(auth=keys(ann="A", bob="B") | {"admins": ["bob"]}, limits={"turns_per_owner": 1})
    assert (await bob.turn(turn_id))["status"] == "in_progress"
    assert (await ann.post("/v1/responses", {"input": "Why?"}, expect=429))["error_code"] == "owner_limit_reached"
    await api.reload(auth=keys(bob="B"))
    await ann.get("/v1/responses", expect=401)


async def test_an_owner_reaches_her_turn_on_a_workspace_that_was_removed(start_simulator, start):
    old, new = await start_simulator(tokens={"t1": "ann", "t2": "ann"}), await start_simulator(tokens={})
    api = await start(routes=[{"upstream": old.url}], auth={"identity": "databricks"})
    turn_id = await api.using("t1").start(**scenario(hold="tool"))
    await api.reload(routes=[{"upstream": new.url}])
    assert (await api.using("t2").stop(turn_id))["status"] == "cancelled"


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"server": {"port": 0, "heartbeat": 1}}, "server.heartbeat: a change of this key needs a restart"),
        ({"store": {"url": "sqlite://"}}, "store.url: a change"),
        ({"auth": keys(ann="UNSET")}, "UNSET must be set"),
        ({"webhooks": [{"url": "127.0.0.1:1", "secret_env": "A"}]}, r"webhooks\[0\].secret_env"),
    ],
)
async def test_one_thing_that_cannot_be_had_leaves_all_as_it_was(agent, start, route, tables, said):
    api = await start(routes=[route()])
    with pytest.raises(ConfigError, match=said):
        await api.reload(routes=[route(path="/new")], **tables)
    await api.start(model="a")
    assert (await agent.next_call()).path == "/old"


async def test_a_running_turns_next_segment_gets_the_new_token(agent, start, route):
    api = await start(routes=[route()])
    await api.start(model="a")
    first = await agent.next_call()
    await api.reload(routes=[route(token_env="NEW")])
    await first.finish(*wire.step(), wire.checkpoint())
    assert (await agent.next_call()).headers["Authorization"] == "Bearer the-new-token"


async def test_a_reload_reads_a_credential_again_whose_settings_are_the_same(agent, start, route, monkeypatch):
    api = await start(routes=[route()])
    monkeypatch.setitem(ENVIRON, "OLD", "the-rotated-token")
    await api.reload()
    await api.start(model="a")
    assert (await agent.next_call()).headers["Authorization"] == "Bearer the-rotated-token"
