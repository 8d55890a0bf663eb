"""With `key_env`, the store's files and dumps give away no word of a user's, and no key change loses one."""

import asyncio
import base64
import contextlib
import hashlib
import json
import signal
import subprocess
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from proxy.config import settings
from proxy.store import keys, open_store
from proxy.store.codec import KEYED, SEALED, UnreadableError
from proxy.store.database import Batch, StoreSetupError, StoreUnavailableError
from proxy.store.outbox import Hook
from proxy.store.turns import Write
from tests.runtime.talk import assistant, talk
from tests.runtime.test_queue import QUEUE
from tests.store.stock import add, add_conversation, batch, chunk, end, entry, numbers
from tests.store.test_formats import FOREVER, Old, assert_still_says
from tests.support import postgres, wire
from tests.support.api import eventually
from tests.support.processes import run_forked, toml_of

OLD, NEW = (base64.b64encode(bytes([number]) * 32).decode() for number in (1, 251))
LONG = "a long result " * 100
KILLED = """
import asyncio, json, os, signal, sys
from proxy.config.settings import Store
from proxy.store import keys, open_store, resealing

async def resealed(reader, table, old, real=resealing.resealed):
    if table == "texts":
        os.kill(os.getpid(), signal.SIGKILL)
    async for each in real(reader, table, old):
        yield each

async def main():
    await keys.rekey((await open_store(Store.model_validate(json.loads(sys.argv[1])), (), os.environ)).database)

resealing.resealed = resealed
asyncio.run(main())
"""


@pytest.fixture
def opened(config):
    @contextlib.asynccontextmanager
    async def with_keys(*given):
        store = settings.Store.model_validate(config | ({"key_env": "KEYS"} if given else {}))
        store = await open_store(store, (), {"KEYS": ",".join(given)})
        try:
            yield store
        finally:
            await store.database.close()

    return with_keys


def what_a_thief_gets(config):
    if "schema" in config:
        dump = [postgres.programs_folder() / "pg_dump", "--schema", config["schema"], config["url"]]
        # Newer releases of pg_dump put a random word on these lines.
        return b"\n".join(line for line in subprocess.check_output(dump).splitlines() if b"restrict " not in line)
    file = Path(config["url"].removeprefix("sqlite:///"))
    return b"".join(each.read_bytes() for each in sorted(file.parent.glob(f"{file.name}*")))


def found_in(config, words):
    stolen = what_a_thief_gets(config)
    return {word for word in words if word.encode() in stolen or word.encode().hex().encode() in stolen}


async def fill(store):
    await add_conversation(store, "c", entry("m0"))
    await add(store, "t", conversation_id="c", idempotency_key="k")
    await store.database.append([Batch("t", 1, chunk(1, 1, LONG), "c", 0, [entry("m1", LONG)])])
    turn = await end(store, "t", entry_count=1)
    await store.turns.change(
        "t", lambda _: Write(turn, output=[entry("m1", LONG).shown], hooks=[Hook("h", "a", b"{}")])
    )
    await add(store, "running")
    await store.database.append([batch("running", 1, 2)])


async def assert_whole(store):
    assert (await store.turns.get("t")).output == [entry("m1", LONG).shown]
    assert await store.entries.up_to("t") == [entry("m0"), entry("m1", LONG)]
    assert (await numbers(store, "t"), await numbers(store, "running")) == ([0, 1], [0, 1, 2])
    assert (await store.conversations.get("c")).metadata == {}
    assert await store.outbox.claim("a", 5, 0) == [Hook("h", "a", b"{}")]
    assert (await store.lookups.with_key("ada", "k")).turn.id == "t"


@pytest.mark.parametrize("encrypted", ["from the start", "afterwards"])
async def test_no_known_word_or_digest_of_one_is_stored(start_proxy, agent, config, encrypted):
    words = [f"known{each}" for each in "title item question ticket user result delta steer".split()]
    title, item, question, ticket, user, result, delta, steer = words
    result *= 30
    digests = [hashlib.sha256(each.encode()).hexdigest()[:22] for each in ("a key", result)]
    with_key = {"store": config | {"key_env": "KEYS"}, "environ": {"KEYS": OLD}}
    anybody = await start_proxy(agent, **{"store": config} if encrypted == "afterwards" else with_key)
    api = anybody.using("ann")
    items = [wire.user(item)]
    conversation = (await api.post("/v1/conversations", {"metadata": {"title": title}, "items": items}))["id"]
    body = {"input": question, "conversation": conversation, "metadata": {"ticket": ticket}, "user": user}
    turn_id = await api.using(Idempotency_Key="a key").start(**body)
    call = await agent.next_call()
    await api.steer(turn_id, steer)
    await call.finish(*wire.step(output=result), wire.checkpoint())
    await (await agent.next_call()).finish(*wire.said(delta))
    final = await (await api.resume(turn_id)).final()
    await anybody.shut_down()
    if encrypted == "afterwards":
        assert found_in(config, words + digests) == {*words, *digests}

    anybody = await start_proxy(agent, **with_key)
    assert found_in(config, words + digests) == set()
    api = anybody.using("ann")
    assert await api.turn(turn_id) == await (await api.resume(turn_id)).final() == final
    assert await api.using(Idempotency_Key="a key").start(**body) == turn_id and len(agent.calls) == 2


async def test_every_value_and_digest_changes_and_is_read_back(opened):
    async def values(store):
        sources = [*KEYED, *(f"{table}.{column}" for table in SEALED for column in SEALED[table][1])]
        found = [await store.database.fetch(f"SELECT {each} FROM {each.partition('.')[0]}") for each in sources]
        return {row[0] for rows in found for row in rows if row[0]}

    async with opened() as store:
        await fill(store)
        plain = await values(store)
    async with opened(OLD) as store:
        assert len(plain) > 12 and plain.isdisjoint(await values(store))
        await assert_whole(store)


async def test_a_history_is_recognised_across_the_encryption(start_proxy, agent, config):
    plain = await start_proxy(agent, store=config, approvals="text")
    rules = {"role": "system", "content": "It is noon."}
    first = await talk(plain.using("ann"), agent, [rules, wire.user("Why?")], *wire.step(), *wire.said("So."))
    await plain.shut_down()
    api = await start_proxy(agent, store=config | {"key_env": "KEYS"}, environ={"KEYS": OLD}, approvals="text")
    history = [rules, wire.user("Why?"), assistant("So."), wire.user("And?")]
    second = await talk(api.using("ann"), agent, history, *wire.step("c2"), *wire.said("Thus.", "m2"))
    assert second.edits == {"history_recognised": [first.id]}
    # Without its oldest exchange, a history is sought by the beginning of its key.
    history = [rules, wire.user("And?"), assistant("Thus."), wire.user("Next?")]
    third = await talk(api.using("ann"), agent, history, *wire.said("None.", "m3"))
    assert third.edits["history_recognised"] == [second.id]


async def test_search_usage_and_a_queue_outlast_the_encryption_and_a_new_key(start_proxy, agent, config, opened):
    async def ids(path):
        return [each["id"] for each in (await api.get(f"/v1/{path}"))["data"]]

    proxy = await start_proxy(agent, store=config, approvals="hold")
    api = proxy.using("ann", X_Request_Id="knownrequest")
    chat = (await api.post("/v1/conversations", {"metadata": {"title": "The knowntitle"}}))["id"]
    body = {"conversation": chat, "user": "knownuser", "metadata": {"a": "knownticket"}, **QUEUE}
    turn_ids = [await api.start(**body)]
    await (await agent.next_call()).finish(wire.approval())
    await (await api.resume(turn_ids[0])).until("waiting")
    for given in ((OLD,), (NEW, OLD)):
        turn_ids.append(await api.start("knownqueued", **body))
        await proxy.shut_down()
        async with opened(*given) as store:
            await keys.rekey(store.database)
        with_key = {"store": config | {"key_env": "KEYS"}, "environ": {"KEYS": given[0]}}
        proxy = await start_proxy(agent, approvals="hold", **with_key)
        api = proxy.using("ann", X_Request_Id="knownrequest")

    assert not found_in(config, ["known"])
    for query in ("metadata[a]=knownticket", "user=knownuser", "request_id=knownrequest", f"conversation={chat}"):
        assert await ids(f"responses?order=asc&{query}") == turn_ids
    assert await ids("conversations?q=KnownTitle&state=waiting") == [chat]
    streams = [await api.resume(each) for each in turn_ids]
    await api.answer(turn_ids[0], "ap1", approve=True)
    for stream in streams:
        call = await agent.next_call()
        await call.finish(*wire.said("So."), wire.completed(usage={"input_tokens": 5}))
        await stream.rest()
    assert wire.texts(call.history) == ["Why?", "So.", "knownqueued", "So.", "knownqueued"]
    [totals] = (await api.get("/v1/usage"))["data"]
    assert (totals["turns"], totals["segments"], totals["input_tokens"]) == (3, 4, 15)


@pytest.mark.parametrize(
    "move",
    [
        "UPDATE entries SET shown = (SELECT shown FROM entries WHERE turn_id = 'other') WHERE turn_id = 't'",
        "UPDATE entries SET position = 5 WHERE turn_id = 't'",
        "UPDATE entries SET sent = shown WHERE turn_id = 't'",
    ],
)
async def test_a_value_that_is_moved_does_not_decrypt(opened, move):
    async with opened(OLD) as store:
        await add(store, "t", entry("m1"))
        await add(store, "other", entry("m1"))
        await store.database.fetch(move)
        with pytest.raises(UnreadableError):
            await store.entries.of_turn("t")
        assert await store.entries.of_turn("other") == [entry("m1")]


async def test_a_plain_value_is_not_taken_once_the_store_is_encrypted_and_a_damaged_one_is_hidden(opened, config):
    async with opened() as store:
        await add(store, "t")
        await add(store, "damaged")
        await store.database.fetch("UPDATE turns SET record = $1 WHERE id = 'damaged'", b"knownword")
        [[record]] = await store.database.fetch("SELECT record FROM turns WHERE id = 't'")
    async with opened(OLD) as store:
        await store.database.fetch("UPDATE turns SET record = $1 WHERE id = 't'", record)
        for turn_id in ("t", "damaged"):
            with pytest.raises(UnreadableError):
                await store.turns.get(turn_id)
    assert not found_in(config, ["knownword"])


async def test_a_missing_or_wrong_key_stops_the_start_and_changes_nothing(opened, config):
    async with opened(OLD) as store:
        await fill(store)
    before = what_a_thief_gets(config)
    for given, advice in (((), "Set store.key_env"), ((NEW,), "Add it to the variable")):
        with pytest.raises(StoreSetupError, match=advice):
            async with opened(*given):
                pass
    assert what_a_thief_gets(config) == before
    async with opened(f" {NEW.rstrip('=').replace('+', '-').replace('/', '_')}", f" {OLD}\n") as store:
        await assert_whole(store)


@pytest.mark.parametrize("text", ["", "c2hvcnQ=", f"{OLD},not base64 é", "ab" * 32])
async def test_what_is_no_key_is_refused_and_not_quoted(tmp_path, text):
    with pytest.raises(settings.ConfigError, match=r"variable KEYS .*openssl rand") as refusal:
        await open_store(settings.Store(url=f"sqlite:///{tmp_path}/new.db", key_env="KEYS"), (), {"KEYS": text})
    assert (not text or text[:8] not in str(refusal.value)) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("before", [(), (OLD,)], ids=["plain", "under another key"])
async def test_a_rekey_that_is_killed_loses_nothing_and_the_next_ends_it(opened, config, before):
    async with opened(*before) as store:
        await fill(store)
    killed = run_forked("-c", KILLED, json.dumps(config | {"key_env": "KEYS"}), KEYS=f"{NEW},{OLD}")
    assert killed.returncode == -signal.SIGKILL
    async with opened(*(NEW, OLD) if before else ()) as store:
        await assert_whole(store)
    async with opened(NEW, OLD) as store:
        await keys.rekey(store.database)
    async with opened(NEW) as store:
        await assert_whole(store)


async def test_a_released_store_is_upgraded_and_encrypted_by_the_command(agent, start_proxy, config, tmp_path):
    old = Old("2_c885959", config)
    assert found_in(config, ["Be brief", "Send it"]) == {"Be brief", "Send it"}
    store = config | FOREVER | {"key_env": "KEYS"}
    (tmp_path / "proxy.toml").write_text(toml_of({"store": store, "routes": [{"name": "main", "upstream": agent.url}]}))
    rekey = run_forked("rekey", "--config", tmp_path / "proxy.toml", KEYS=NEW)
    assert rekey.returncode == 0 and "is encrypted with the first key" in rekey.stdout
    assert not found_in(config, ["Be brief", "Send it", "s menu"])
    api = (await start_proxy(agent, name="main", store=store, environ={"KEYS": NEW})).using("a token")
    for path, reply in old.then["replies"].items():
        assert_still_says(await api.get(path), reply)
    stream = await api.resume(old.then["held"])
    await api.answer(old.then["held"], "ap1", approve=True)
    await (await agent.next_call()).finish(wire.result("ap1"), *wire.said("Sent"))
    assert (await stream.final())["status"] == "completed"


@pytest.mark.parametrize("config", ["postgres"], indirect=True)
async def test_keys_change_while_instances_run(opened, stack):
    async with opened(OLD) as unaware:
        await fill(unaware)
        await unaware.leases.renew("a")
        with capture_logs() as logged:
            starting = asyncio.create_task(stack.enter_async_context(opened(NEW, OLD)))
            await eventually(lambda: asyncio.sleep(0, logged))
        assert logged[0]["event"] == "waiting_for_key" and not starting.done()
        async with opened(OLD, NEW) as behind:
            await behind.leases.renew("a")
            store = await starting
            with pytest.raises(StoreSetupError, match="encrypts with another key"):
                await keys.rekey(store.database)
            await add(store, "new")
            assert await behind.turns.get("new")
        # As after a freeze that outlasted its lease.
        with pytest.raises(StoreUnavailableError, match="key"):
            await unaware.leases.renew("a")
    await store.leases.renew("a")
    await asyncio.gather(keys.rekey(store.database), end(store, "new"))
    async with opened(NEW) as store:
        await assert_whole(store)
        assert (await store.turns.get("new")).turn.ended
