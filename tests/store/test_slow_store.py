"""An error means that nothing was done, and what was done is answered, however slow the store is."""

import asyncio

import asyncpg
import openai
import pytest

from proxy.store.database import StoreUnavailableError
from tests.support import wire
from tests.support.api import eventually

SLOW_COMMIT = """
CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(2); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON turns INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();
SELECT pg_advisory_lock(2)
"""


def fail_reads_after_next_write(api, monkeypatch):
    database = api.proxy.state.instance.store.database
    write = database.write

    async def no_read(work):
        raise StoreUnavailableError("no answer in time")

    async def write_then_fail(work):
        result = await write(work)
        # A write that was under way when the patch was undone must not bring it back.
        if "Turns." in work.__qualname__ and database.write is write_then_fail:
            monkeypatch.setattr(database, "read", no_read)
        return result

    monkeypatch.setattr(database, "write", write_then_fail)


def lose_next_acknowledgement(api, monkeypatch):
    """The new turn is committed, and the store then answers nothing until the patch is undone."""
    database = api.proxy.state.instance.store.database
    write = database.write

    async def no_write(work):
        raise StoreUnavailableError("no answer in time")

    async def write_unheard(work):
        result = await write(work)
        if "Turns.create" not in work.__qualname__:
            return result
        monkeypatch.setattr(database, "write", no_write)
        raise StoreUnavailableError("no answer in time")

    monkeypatch.setattr(database, "write", write_unheard)


async def test_a_background_start_is_answered_without_the_store(start_proxy, agent, config, stack, monkeypatch):
    api = await start_proxy(agent, store=config)
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token"))
    fail_reads_after_next_write(api, monkeypatch)
    started = await client.responses.create(model="agent", input="Why?", background=True)
    monkeypatch.undo()
    await (await agent.next_call()).finish(*wire.said("Done"))
    api = api.using("token")
    assert (await (await api.resume(started.id)).final())["status"] == "completed"
    assert [each["id"] for each in (await api.get("/v1/responses"))["data"]] == [started.id] and len(agent.calls) == 1


@pytest.mark.parametrize("repeat", ["in its conversation", "with its key", "never"])
async def test_a_start_that_was_stored_unheard_never_runs(start_proxy, agent, config, monkeypatch, repeat):
    anybody = await start_proxy(agent, store=config)
    api = anybody.using("ann")
    conversation = (await api.post("/v1/conversations", {}))["id"]
    body = {"input": "Why?", "background": True} | ({} if repeat == "with its key" else {"conversation": conversation})
    asking = api.using(Idempotency_Key="once") if repeat == "with its key" else api
    lose_next_acknowledgement(anybody, monkeypatch)
    await asking.post("/v1/responses", body, expect=503)
    monkeypatch.undo()
    if repeat == "never":

        async def is_gone():
            return not (await api.get("/v1/responses"))["data"]

        await eventually(is_gone)
        assert not agent.calls and not (await api.get(f"/v1/conversations/{conversation}/items"))["data"]
        return
    turn_id = (await asking.post("/v1/responses", body))["id"]
    assert wire.texts((await agent.next_call()).history) == ["Why?"]
    assert [each["id"] for each in (await api.get("/v1/responses"))["data"]] == [turn_id] and len(agent.calls) == 1


async def test_a_commit_that_lands_after_its_time_out_is_taken_back(start_proxy, agent, cluster, postgres_store, stack):
    anybody = await start_proxy(agent, store=postgres_store)
    api = anybody.using("ann")
    body = {"input": "Why?", "background": True, "conversation": (await api.post("/v1/conversations", {}))["id"]}
    blocker = await asyncpg.connect(cluster.url, server_settings={"search_path": postgres_store["schema"]})
    stack.callback(blocker.terminate)
    await blocker.execute(SLOW_COMMIT)
    # The connection is lost with the commit under way, so the server is not asked to cancel it.
    starting = asyncio.create_task(api.post("/v1/responses", body, expect=503))
    [[pid]] = await eventually(lambda: cluster.fetch("SELECT pid FROM pg_locks WHERE NOT granted"))
    pool = anybody.proxy.state.instance.store.database._pool
    [waiting] = [each._con for each in pool._holders if each._con and each._con.get_server_pid() == pid]
    waiting._transport.abort()
    await starting
    await eventually(lambda: cluster.fetch("SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'"))
    await blocker.close()

    turn_id = (await api.post("/v1/responses", body))["id"]
    assert wire.texts((await agent.next_call()).history) == ["Why?"]
    assert [each["id"] for each in (await api.get("/v1/responses"))["data"]] == [turn_id] and len(agent.calls) == 1
