"""Receivers that misbehave, and proxies that die."""

import asyncio
import signal

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from proxy.runtime.hooks import lane, receivers, sender
from tests.support import wire
from tests.support.api import Api, eventually, scenario
from tests.support.configured import as_process
from tests.support.ports import free_port
from tests.support.receiver import ENVIRON, receiving


async def counts(api, name):
    text = await (await api.request("GET", "/metrics")).text()
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {each.name.split("_")[2]: each.value for each in samples if each.labels.get("receiver") == name}


async def reaches(api, name, **wanted):
    async def matches():
        return wanted.items() <= (await counts(api, name)).items()

    await eventually(matches)


async def never_answer(request):
    await asyncio.Event().wait()


def test_attempts_come_after_about_a_second_and_then_more_slowly():
    assert 0.8 <= lane.delay_after(1) <= 1.2 and 6.4 <= lane.delay_after(4) <= 9.6
    assert lane.delay_after(1, retry_after=30) == 30
    assert lane.delay_after(5000) == lane.delay_after(1, retry_after=1e9) == lane.LONGEST_DELAY


async def test_a_hook_is_sent_again_under_its_id_until_it_is_taken(agent, simulator, receiver, start_with, monkeypatch):
    monkeypatch.setattr(lane, "delay_after", lambda failures, retry_after: 0.01)
    monkeypatch.setattr(receivers, "ANSWER_TIMEOUT", 1)

    async def fail_in_every_way(request):
        match len(receiver.attempts):
            case 1:
                return web.Response(status=500)
            case 2:
                return web.Response(status=307, headers={"Location": agent.url})
            case 3:
                request.transport.close()
                return web.Response()
            case 4:
                await never_answer(request)
        return None

    receiver.misbehave = fail_in_every_way
    api = await start_with(simulator, receiver.table(name="r"))
    assert await counts(api, "r") == {"sent": 0, "failed": 0, "dropped": 0, "waiting": 0}
    await receiver.event(await api.start(**scenario("short")), "response.completed")
    await reaches(api, "r", sent=1, failed=4, waiting=0)
    assert len({(headers["webhook-id"], body) for headers, body in receiver.attempts}) == 1 and not agent.calls


async def test_an_endless_answer_is_not_read(simulator, receiver, start_with):
    async def pour(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"x" * 65536)
            await asyncio.sleep(0)

    receiver.misbehave = pour
    api = await start_with(simulator, receiver.table(name="r"))
    await api.start(**scenario("short"))
    await reaches(api, "r", sent=1, failed=0, waiting=0)


async def test_a_receiver_that_hangs_or_is_down_delays_nobody(simulator, receiver, start_with, stack, monkeypatch):
    monkeypatch.setattr(receivers, "ANSWER_TIMEOUT", 600)
    monkeypatch.setattr(lane, "CLAIM_FOR", 600)
    monkeypatch.setattr(sender, "_CLOSING_TIME", 0.05)
    slow, port = await stack.enter_async_context(receiving()), free_port()
    slow.misbehave = never_answer
    down = receiver.table(name="down", url=f"127.0.0.1:{port}")
    api = await start_with(simulator, slow.table(name="slow"), down, receiver.table())
    turns = {await api.start(**scenario("short", str(n))) for n in range(lane.AT_ONCE + 4)}
    await receiver.until(lambda: receiver.ends.keys() == turns)
    await slow.until(lambda: len(slow.attempts) >= lane.AT_ONCE)
    assert len(slow.attempts) == lane.AT_ONCE and (await counts(api, "slow"))["waiting"] == len(turns)
    async with receiving(port) as back:
        await back.until(lambda: back.ends.keys() == turns)


@pytest.mark.parametrize(("bound", "value", "kept"), [("MAX_BACKLOG", 2, 2), ("GIVE_UP_AFTER", 0, 0)])
async def test_a_backlog_is_bounded(simulator, receiver, start_with, monkeypatch, bound, value, kept):
    monkeypatch.setattr(sender, bound, value)
    monkeypatch.setattr(sender, "_TRIM_EVERY", 0.05)
    api = await start_with(simulator, receiver.table(name="down", url=f"127.0.0.1:{free_port()}"))
    for n in range(5):
        await api.start(**scenario("short", str(n)))
    await reaches(api, "down", dropped=5 - kept, waiting=kept)


async def test_a_reload_adds_a_receiver_and_its_backlog_follows_a_mended_address(simulator, receiver, start_with):
    api = await start_with(simulator)
    await api.reload(webhooks=[receiver.table(name="r", url=f"127.0.0.1:{free_port()}")])
    first = await api.start(**scenario("short", "1"))
    await reaches(api, "r", waiting=1)
    await api.reload(webhooks=[receiver.table(name="r", turns="all")])
    await receiver.event(first, "response.completed")
    await reaches(api, "r", sent=1, waiting=0)
    await api.reload(webhooks=[])
    await (await api.resume(await api.start(**scenario("short", "2")))).final()
    assert await counts(api, "r") | {"failed": 0} == {"sent": 1, "failed": 0, "dropped": 0}


async def test_two_instances_send_each_hook_once(simulator, receiver, start_with, postgres_store):
    apis = [await start_with(simulator, receiver.table(name="r"), store=postgres_store) for _ in range(2)]
    turns = await asyncio.gather(*(apis[n % 2].start(**scenario("short", str(n))) for n in range(30)))
    await receiver.until(lambda: receiver.ends.keys() == set(turns))
    await reaches(apis[0], "r", waiting=0)
    assert len(receiver.attempts) == 30


async def test_the_turns_that_a_shutdown_ends_are_told_of_before_the_exit(agent, receiver, servers, http):
    tables = {"routes": [{"upstream": agent.url}], "webhooks": [receiver.table()]}
    server = as_process(servers, ENVIRON, server={"port": free_port(), "drain": 0}, **tables)
    turn_id = await Api(http, server.url).start()
    await (await agent.next_call()).send(wire.call())
    server.signal(signal.SIGTERM)
    assert await asyncio.to_thread(server.wait) == 0 and list(receiver.ends) == [turn_id]


@pytest.mark.parametrize("moment", ["refused", pytest.param("in flight", marks=pytest.mark.soak)])
@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.soak)])
async def test_a_kill_between_an_end_and_its_hook_loses_nothing(
    simulator, receiver, servers, http, request, store, moment
):
    async def refuse(request):
        return web.Response(status=503)

    store = request.getfixturevalue("postgres_store") if store == "postgres" else {}
    tables = {"store": store, "routes": [{"upstream": simulator.url}], "webhooks": [receiver.table(name="r")]}
    receiver.misbehave = refuse if moment == "refused" else never_answer
    first = as_process(servers, ENVIRON, **tables)
    turn_id = await Api(http, first.url).start(**scenario("short"))
    await receiver.until(lambda: receiver.attempts)
    if moment == "refused":
        await reaches(Api(http, first.url), "r", failed=1)
    first.kill()
    receiver.misbehave = None
    as_process(servers, ENVIRON, **tables)
    event = await receiver.event(turn_id, "response.completed")
    assert {headers["webhook-id"] for headers, _ in receiver.attempts} == {event["id"]}
    assert "whsec" not in first.log and "/hooks/" not in first.log


async def test_the_turn_that_a_crash_ended_is_told_of_by_the_next_start(agent, receiver, servers, http, start_with):
    first = as_process(servers, ENVIRON, routes=[{"upstream": agent.url}], webhooks=[receiver.table()])
    turn_id = await Api(http, first.url).start()
    await (await agent.next_call()).send(wire.call())
    first.kill()
    await start_with(agent, receiver.table(), store={"url": f"sqlite:///{servers.folder}/longtask.db"})
    assert (await receiver.event(turn_id, "response.failed"))["data"]["code"] == "proxy_interrupted"


async def test_a_hook_that_is_answered_with_410_is_not_sent_again(simulator, receiver, start_with):
    async def gone(request):
        return web.Response(status=410)

    receiver.misbehave = gone
    api = await start_with(simulator, receiver.table(name="r"))
    await api.start(**scenario("short"))
    await reaches(api, "r", dropped=1, waiting=0)
    assert len(receiver.attempts) == 1
