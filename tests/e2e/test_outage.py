"""The store goes away under running turns."""

import asyncio
import functools

import asyncpg
import psutil
import pytest

from proxy.runtime import timings
from proxy.runtime.cluster import health, leases, takeover
from proxy.runtime.log import readers
from proxy.turn.machine import early_end
from proxy.turn.model.inputs import Adopted
from tests.e2e.steps import begin, ending, final_of, until_readiness
from tests.faults.audit import audit
from tests.faults.user import Plan, User
from tests.support import wire
from tests.support.api import eventually
from tests.support.wire import checkpoint, delta, message, said

OUTAGE = 20
SLOW_COMMIT = """
CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER slow AFTER UPDATE ON turns INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();
SELECT pg_advisory_lock(1)
"""


async def stored_end(api, turn_id):
    await until_readiness(api, 200)
    return await final_of(api, turn_id, gaps=True)


@pytest.mark.soak
async def test_restarts_of_postgresql_fail_no_turn(fleet_of, paced_simulator, cluster, postgres_store):
    simulator = paced_simulator(0.15)
    fleet = await fleet_of(2, simulator, store=postgres_store)
    users = []
    async with asyncio.TaskGroup() as group:
        for mode in ("fast", "immediate"):
            for n in range(12):
                users.append(User(fleet, f"{mode}-{n}", Plan(background=n % 2 == 0, steers=(n / 8,), cut_rate=0.02)))
                group.create_task(users[-1].run())
                await users[-1].started.wait()
                await asyncio.sleep(0.1)
            await asyncio.to_thread(cluster.stop, mode)
            await asyncio.to_thread(cluster.start)
    found = await audit(users, fleet, simulator)
    assert (found.violations, found.ends) == ({}, {"completed": 24})
    assert fleet.logged("turn_taken") == []


async def outlive(outage, agent, first, second, lasted, leases_judged):
    """Three turns meet an outage, which goes on until `lasted()`."""
    (local, local_call), (left, left_call), (stopped, stopped_call) = [
        await begin(api, agent) for api in (first, second, first)
    ]
    remote = await first.resume(left.id)
    left.leave()

    with outage:
        lasting = asyncio.create_task(lasted())
        await local_call.send(delta(" and more"))
        assert (await local.until("response.output_text.delta"))["delta"] == " and more"
        await local_call.finish(message("Half and more"), checkpoint())
        await left_call.send(delta(" unseen"))
        for api in (first, second):
            await until_readiness(api, 503)
            await api.get("/healthz")
            await api.post("/v1/responses", {"input": "More"}, expect=503)

        await first.post(f"/v1/responses/{stopped.id}/cancel", expect=503)
        await stopped_call.closed_by_proxy()
        await lasting
        assert len(agent.calls) == 3

    follow_up = await agent.next_call()
    await follow_up.send(delta("Whole"))
    assert ending(await stopped.final()) == ending(await stored_end(second, stopped.id)) == ("cancelled", "Half")
    await leases_judged()
    await follow_up.finish(message("Whole"))
    await left_call.finish(message("Half unseen"))
    assert ending(await local.final()) == ("completed", "Half and more")
    assert ending(await remote.final()) == ("completed", "Half unseen")
    assert wire.streamed_text(remote.events) == "Half unseen"


async def test_an_outage_longer_than_a_lease_fails_no_turn_and_moves_none(
    start_proxy, agent, cluster, postgres_store, monkeypatch
):
    # In this process, so that the lease can be shortened. A stall that could outlast it counts as a freeze.
    lease = 2
    monkeypatch.setattr(takeover, "LEASE", lease)
    monkeypatch.setattr(leases, "RENEW_EVERY", lease / 10)
    monkeypatch.setattr(health, "_LONGEST_GAP", lease * 0.75)
    settings = {"store": postgres_store, "server": {"heartbeat": 0.2}, "abandon_after": lease}
    apis = [await start_proxy(agent, **settings) for _ in range(2)]
    contexts = [api.proxy.state.instance for api in apis]

    async def leases_ran_out():
        return all(context.health.down_for > lease for context in contexts)

    async def judged(store):
        """The second look begins only when the first has been acted on."""
        looks = asyncio.Queue()
        orphaned = store.leases.orphaned
        monkeypatch.setattr(store.leases, "orphaned", lambda *given: looks.put_nowait(given) or orphaned(*given))
        await looks.get()
        await looks.get()

    def leases_judged():
        return asyncio.gather(*(judged(context.store) for context in contexts))

    taken = []
    for context in contexts:
        context.observers.append(lambda run, message: isinstance(message, Adopted) and taken.append(run.turn.id))
    await outlive(cluster.stopped(), agent, *apis, lambda: eventually(leases_ran_out), leases_judged)
    assert taken == []


@pytest.mark.soak
@pytest.mark.parametrize("outage", ["stopped", "frozen"])
async def test_an_outage_of_20_seconds_fails_no_turn_and_moves_none(fleet_of, agent, cluster, postgres_store, outage):
    fleet = await fleet_of(2, agent, store=postgres_store, server={"heartbeat": 1}, abandon_after=5)
    waits = [functools.partial(asyncio.sleep, seconds) for seconds in (OUTAGE, timings.LEASE + 1)]
    await outlive(getattr(cluster, outage)(), agent, *fleet.serving, *waits)
    assert fleet.logged("turn_taken") == []


async def test_an_outage_past_the_limit_interrupts_turns_and_keeps_their_work(
    start_proxy, agent, cluster, postgres_store, monkeypatch
):
    # In this process, so that the minute can be shortened.
    monkeypatch.setattr(early_end, "STORE_PATIENCE", 1)
    monkeypatch.setattr(readers, "READER_PATIENCE", 1)
    api = await start_proxy(agent, store=postgres_store)
    stream, call = await begin(api, agent)
    with cluster.stopped():
        await call.send(message("Half and more"))
        assert (await stream.until("error"))["code"] == "stream_interrupted"
        await call.closed_by_proxy()

    async def committed():
        return not api.proxy.state.instance.drivers.count

    await eventually(committed)
    assert ending(await stored_end(api, stream.id)) == ("proxy_interrupted", "Half and more")


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
async def test_an_instance_can_be_shut_down_during_an_outage(fleet_of, agent, cluster, postgres_store, outage):
    [api] = (await fleet_of(1, agent, store=postgres_store, server={"drain": 0})).serving
    stream, _ = await begin(api, agent)
    with getattr(cluster, outage)():
        await api.post(f"/v1/responses/{stream.id}/cancel", expect=503)
        api.terminate()
        # Its end is for a successor to say, who may even go on with it.
        assert (await stream.until("error"))["code"] == "stream_interrupted"
        await api.exited()
    assert [line["turn"] for line in api.logged("stop_not_stored")] == [stream.id]


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="only Linux limits another process's files")
async def test_a_full_disk_under_sqlite_is_ridden_out(fleet_of, agent):
    [api] = (await fleet_of(1, agent)).serving
    stream, call = await begin(api, agent)
    process = psutil.Process(api.server.pid)
    unlimited = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (2**17, unlimited[1]))
    await call.finish(message("Half"), *wire.step("c2", "x" * 2**20), checkpoint())
    await until_readiness(api, 503)
    assert "disk" in api.logged("store_down")[0]["cause"]
    await api.post("/v1/responses", {"input": "More"}, expect=503)
    assert len(agent.calls) == 1
    process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    await (await agent.next_call()).finish(*said("Whole"))
    assert ending(await stream.final()) == ("completed", "Half")


@pytest.mark.parametrize("held_up", ["before its rule", "at its commit"])
async def test_a_stop_while_the_turns_last_write_is_held_up_never_contradicts_the_store(
    start_proxy, agent, cluster, postgres_store, stack, held_up, monkeypatch
):
    monkeypatch.setattr("proxy.gateway.control._CONFIRM_WITHIN", 0.2)
    api = await start_proxy(agent, store=postgres_store)
    stream, call = await begin(api, agent)
    await call.send(message("Half"))
    await stream.until("response.output_item.done")
    blocker = await asyncpg.connect(cluster.url, server_settings={"search_path": postgres_store["schema"]})
    stack.callback(blocker.terminate)
    if held_up == "at its commit":
        await blocker.execute(SLOW_COMMIT)
    else:
        await blocker.execute("BEGIN; SELECT FROM turns FOR UPDATE")
    await call.finish()
    await eventually(lambda: cluster.fetch("SELECT 1 FROM pg_locks WHERE NOT granted"))
    await api.post(f"/v1/responses/{stream.id}/cancel", expect=503)
    await blocker.close()
    assert ending(await stream.final()) == ending(await api.turn(stream.id))


async def test_a_stop_that_got_503_is_stored_although_the_turn_was_about_to_wait(
    start_proxy, agent, cluster, postgres_store
):
    api = await start_proxy(agent, store=postgres_store, approvals="hold")
    stream, call = await begin(api, agent)
    with cluster.stopped():
        await call.finish(message("Half"), wire.approval())
        await until_readiness(api, 503)
        await api.post(f"/v1/responses/{stream.id}/cancel", expect=503)
    assert ending(await stream.final()) == ending(await stored_end(api, stream.id)) == ("cancelled", "Half")
