"""`GET /usage`."""

import time

from tests.support import wire
from tests.support.api import Api

AUTH = {"identity": "header", "trusted_proxies": ["127.0.0.1"], "admins": ["olga"]}


async def run(api, agent, *events, **body):
    stream = await api.resume(await api.start(**body))
    await (await agent.next_call()).finish(*events)
    return await stream.final()


async def test_each_sees_their_own_totals_and_an_admin_sees_everybodys(start_proxy, agent):
    api = await start_proxy(agent, auth=AUTH)
    ann, bob, olga = (api.using(X_Forwarded_User=name) for name in ("ann", "bob", "olga"))
    work = [*wire.step(), *wire.said("So."), wire.completed(usage={"input_tokens": 10, "output_tokens": 3})]
    await ann.delete(f"/v1/responses/{(await run(ann, agent, *work))['id']}")
    await run(ann, agent, *work)
    await run(bob, agent, {"type": "error", "message": "no"})
    await bob.start()

    (own,) = (await ann.get("/v1/usage"))["data"]
    assert own.pop("seconds") > 0
    assert own == {"turns": 2, "segments": 2, "steps": 2, "input_tokens": 20, "output_tokens": 6}
    for spelling in ("group_by=owner,state", "group_by=owner&group_by=state", "group_by[]=owner&group_by[]=state"):
        groups = (await olga.get(f"/usage?{spelling}"))["data"]
        assert [(each["owner"], each["state"], each["turns"]) for each in groups] == [
            ("ann", "completed", 2),
            ("bob", "failed", 1),
        ]
    assert not (await olga.get(f"/usage?group_by=day&created_after={time.time()}"))["data"]
    for wrong in ("group_by=model", "created_after=yesterday", "groupby=day"):
        assert (await olga.get(f"/usage?{wrong}", 400))["error"]["param"].startswith(wrong.partition("=")[0])


async def test_a_caller_with_no_credential_sees_no_totals(start_proxy, agent):
    api = await start_proxy(agent)
    await run(api, agent, *wire.said("So."))
    assert not (await api.get("/usage?group_by=owner"))["data"]


async def test_a_turn_that_is_taken_over_after_a_crash_counts_once(servers, agent, http):
    first = servers.proxy(agent.url)
    await Api(http, first.url).using("ann").start()
    await (await agent.next_call()).send(*wire.step())
    first.kill()
    for _ in range(2):
        server = servers.proxy(agent.url)
        groups = (await Api(http, server.url).using("ann").get("/usage?group_by=state"))["data"]
        assert [(each["state"], each["turns"]) for each in groups] == [("failed", 1)]
        server.kill()
