"""What is deleted leaves SQLite's files, and a store never fills its disk so far that nothing can be deleted."""

import asyncio
import contextlib
import random
import resource
import secrets
import sys

import pytest

from proxy.protocol.model.items import Entry
from proxy.store.database import Batch
from proxy.store.outbox import Hook
from proxy.store.turns import Write
from tests.store.stock import add, chunk, end, entry
from tests.support import wire
from tests.support.api import Api, eventually

MB = 2**20


@pytest.fixture
def config(tmp_path):
    return {"url": f"sqlite:///{tmp_path}/longtask.db"}


def on_disk(folder):
    return b"".join(each.read_bytes() for each in folder.glob("longtask.db*"))


@pytest.mark.parametrize("by", ["its owner", "retention"])
async def test_deleted_text_is_in_no_file(store, tmp_path, by):
    chance = random.Random(0)
    names = [f"t{n}" for n in range(90)]
    for name in names:
        text = f"<secret {name}>" * chance.choice([1, 5, 40, 900])
        await add(store, name, Entry("input", {"id": "m", "content": text}, None), agent_session=text)
        hook = Hook(name, "a", b'{"data":{"metadata":"%b"}}' % text.encode())
        await store.turns.change(name, lambda turn, hook=hook: Write(turn, hooks=[hook]))
        await store.database.append([Batch(name, 1, chunk(1, 1, text), only_deltas=True)])
        await store.database.append([Batch(name, 1, chunk(2, 2, text), None, 1, [entry("m1", text)])])
    chance.shuffle(names)
    for at, name in enumerate(names):
        await end(store, name, at=float(at), steps=at)
    if by == "retention":
        await store.retention.sweep(0, 60)
    else:
        for name in names[:60]:
            await store.turns.change(name, lambda turn: Write(turn, delete=True))
    await store.retention.scrub()
    files = on_disk(tmp_path)
    assert [name for name in names if f"<secret {name}>".encode() in files] == names[60:]


async def test_a_running_proxy_clears_its_files_by_itself(start_proxy, agent, config, tmp_path):
    api = (await start_proxy(agent, store=config)).using("ann")
    ids = []
    for body in ({}, {"store": False}):
        body |= {"input": "my secret", "metadata": {"note": "my secret"}}
        asking = asyncio.create_task(api.post("/v1/responses", body))
        await (await agent.next_call()).finish(*wire.said("my secret"))
        ids.append((await asking)["id"])
    assert b"my secret" in on_disk(tmp_path)
    await api.delete(f"/v1/responses/{ids[0]}")

    async def is_gone():
        return b"my secret" not in on_disk(tmp_path)

    await eventually(is_gone)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits another process's files")
async def test_a_full_store_refuses_new_turns_but_finishes_deletes_and_starts(servers, agent, http, config):
    async def started():
        server = await asyncio.to_thread(servers.proxy, agent.url, store=config)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (8 * MB, 8 * MB))
        return server, Api(http, server.url).using("ann")

    def large():
        return secrets.token_hex(MB // 8)

    server, api = await started()
    modest = await api.start()
    modest_call = await agent.next_call()
    endless = await api.start()
    endless_call = await agent.next_call()
    kept = []
    while (reply := await api.request("POST", "/v1/responses", {"input": large(), "background": True})).ok:
        kept.append((await reply.json())["id"])
        await (await agent.next_call()).finish(*wire.said("Done"))
    assert (reply.status, (await reply.json())["error_code"]) == (503, "store_full") and len(kept) > 15
    await api.post("/v1/conversations", {}, expect=503)

    await modest_call.finish(*wire.said(large()))
    assert (await (await api.resume(modest)).final())["status"] == "completed"
    with contextlib.suppress(ConnectionError):
        for number in range(12):
            await endless_call.send(*wire.step(f"c{number}", large()))
    assert (await (await api.resume(endless)).final(gaps=True))["error"]["code"] == "turn_not_stored"
    await api.get("/readyz")

    server.kill()
    server, api = await started()
    await api.post("/v1/responses", {"input": "Why?"}, expect=503)
    for turn_id in kept:
        await api.delete(f"/v1/responses/{turn_id}")
    await api.start(large())
    await (await agent.next_call()).finish(*wire.said("Done"))
