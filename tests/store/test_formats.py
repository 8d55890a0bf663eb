"""A store of every released format opens whole. The files in `formats` are never made again."""

import asyncio
import contextlib
import json
import secrets
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from proxy.simulator import check_history
from proxy.store.codec import UnreadableError
from proxy.store.migrations import FORMAT
from proxy.store.paging import PageQuery
from proxy.store.turns import Write
from tests.store.stock import count
from tests.support import postgres, wire
from tests.support.api import eventually
from tests.support.processes import run_forked

FORMATS = Path(__file__).with_name("formats")
# `2` is from a while before that format's release, and `2_c885959` from the release itself.
NAMES = ["1", "2", "2_c885959"]
# Dies once the migration has rewritten every other table, and two of the turns.
KILLED = """
import asyncio, json, os, signal, sys
from proxy.config.settings import Store
from proxy.store import open_store
from proxy.store.migrations import rewriting

seen = []

async def die(*turn, real=rewriting._rewrite_turn):
    seen.append(turn)
    if len(seen) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    await real(*turn)

rewriting._rewrite_turn = die
asyncio.run(open_store(Store.model_validate(json.loads(sys.argv[1]))))
"""
FOREVER = {"keep_events": 10**9, "keep_turns": 10**9}


def assert_still_says(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_still_says(now[key], value)
    elif isinstance(then, list):
        for each_now, each_then in zip(now, then, strict=True):
            assert_still_says(each_now, each_then)
    else:
        assert now == then


class Old:
    """A store as an older release left it."""

    def __init__(self, name, config):
        self.config = config
        self.is_sqlite = "schema" not in config
        script = FORMATS / f"{name}.{'sqlite' if self.is_sqlite else 'postgres'}.sql"
        self.then = json.loads(script.with_suffix(".json").read_text())
        self.run(script.read_text().replace(f"format_{name}", config.get("schema", "")))

    def run(self, sql):
        if self.is_sqlite:
            with contextlib.closing(sqlite3.connect(self.config["url"].removeprefix("sqlite:///"))) as connection:
                connection.executescript(sql)
                return list(connection.iterdump())
        psql = [postgres.programs_folder() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", self.config["url"]]
        return subprocess.check_output(psql, input=f"SET search_path = {self.config['schema']}; {sql}", text=True)

    def contents(self):
        tables = ("longtask_migrations", "turns", "events", "entries")
        return self.run("" if self.is_sqlite else "".join(f"TABLE {each};" for each in tables))


@pytest.fixture(params=["sqlite", "postgres"])
def config(request, tmp_path):
    if request.param == "postgres":
        return {"url": request.getfixturevalue("cluster").url, "schema": f"old_{secrets.token_hex(4)}"}
    return {"url": f"sqlite:///{tmp_path}/old.db"}


def test_every_older_format_is_here():
    assert {int(name.partition("_")[0]) for name in NAMES} == set(range(1, FORMAT))


@pytest.mark.parametrize("name", NAMES)
async def test_it_reads_the_same_and_its_waiting_turn_goes_on(agent, start_proxy, config, name, monkeypatch):
    monkeypatch.setattr("proxy.store.resealing._SLICE_ROWS", 2)
    then = Old(name, config).then
    api = (await start_proxy(agent, name="main", store=config | FOREVER)).using("a token")

    for path, reply in then["replies"].items():
        assert_still_says(await api.get(path), reply)

    stream = await api.resume(then["held"])
    await api.answer(then["held"], "ap1", approve=True)
    call = await agent.next_call()
    check_history(call.history)
    assert wire.texts(call.history) == ["Why?", "Be brief", "Done", "And then?", "Half", "Send it"]
    await call.finish(wire.result("ap1"), *wire.said("Sent"))
    assert (await stream.final())["status"] == "completed"
    assert stream.events[: len(then["events"])] == then["events"]
    segments = (await api.get(f"/v1/responses/{then['held']}/segments"))["data"]
    assert [(each["index"], each["started_at"] is None) for each in segments] == [(1, name == "1"), (2, False)]
    assert len((await api.get("/v1/responses?route=main&state=completed"))["data"]) == 2


async def test_an_old_call_is_found_with_its_result(open_with, config):
    old = Old("2_c885959", config)
    store = await open_with(**config)
    conversation = old.then["replies"]["/v1/conversations"]["data"][0]["id"]
    found = await store.entries.named(conversation, ["c1"])
    assert wire.kinds(each.shown for each in found) == ["function_call", "function_call_output"]


async def test_a_migration_that_is_killed_changes_nothing_and_the_next_is_whole(agent, start_proxy, config):
    old = Old("2_c885959", config)
    before = old.contents()
    assert run_forked("-c", KILLED, json.dumps(config)).returncode == -signal.SIGKILL
    assert old.contents() == before
    api = (await start_proxy(agent, name="main", store=config | FOREVER)).using("a token")
    for path, reply in old.then["replies"].items():
        assert_still_says(await api.get(path), reply)


async def test_it_waits_for_an_older_instance_and_says_so(open_with, config, stack):
    old = Old("2_c885959", config)
    if old.is_sqlite:
        lock = sqlite3.connect(config["url"].removeprefix("sqlite:///") + "-lock")
        stack.callback(lock.close)
        lock.execute("BEGIN EXCLUSIVE")
    else:
        old.run("INSERT INTO instances VALUES ('old', unix_now() + 600, 2)")
    before = old.contents()
    with capture_logs() as logged:
        opening = asyncio.create_task(open_with(**config))
        await eventually(lambda: asyncio.sleep(0, logged))
    assert logged[0]["event"] == "waiting_for_older_instances" and old.contents() == before and not opening.done()
    if old.is_sqlite:
        lock.close()
    else:
        await asyncio.to_thread(old.run, "UPDATE instances SET renewed_at = 0")
    assert (await (await opening).turns.get(old.then["held"])).turn.state == "waiting"


async def test_damage_holds_up_no_migration_and_what_was_set_aside_stays_with_its_turn(open_with, config):
    old = Old("2_c885959", config)
    held, stopped, first = (each["id"] for each in old.then["replies"]["/v1/responses"]["data"])

    def blob(text):
        return f"CAST('{text}' AS {'BLOB' if old.is_sqlite else 'bytea'})"

    hook = "INSERT INTO hooks (receiver, id, created_at, due_at, attempts, body) VALUES ('a', '{}', 0, 0, 0, {});"
    old.run(
        f"UPDATE turns SET record = {blob('garbage')} WHERE id = '{stopped}';"
        f"UPDATE entries SET item_id = NULL, shown = NULL, sent = NULL WHERE turn_id = '{first}' AND position = 0;"
        f"INSERT INTO damaged VALUES ('{first}', 'entries.shown', 0, {blob('my words')});"
        + "".join(hook.format(each, blob(json.dumps({"data": {"id": each, "metadata": 1}}))) for each in (held, "gone"))
    )
    store = await open_with(**config)
    listed = [each.turn for each in (await store.turns.page(None, PageQuery())).data]
    codes = {turn.id: turn.failure and turn.failure.code for turn in listed}
    assert codes == {held: None, stopped: "turn_unreadable", first: None}
    assert (await store.database.fetch("SELECT record FROM turns WHERE id = $1", stopped))[0][0] == b"garbage"
    assert [json.loads(each.body)["data"]["metadata"] for each in await store.outbox.claim("a", 5, 0)] == [1, None]
    with pytest.raises(UnreadableError):
        await store.entries.up_to(first)
    [[kept]] = await store.database.fetch("SELECT text FROM texts WHERE name LIKE 'damaged%'")
    assert kept.startswith(b"my words")
    assert await store.turns.prepared(Write(next(turn for turn in listed if turn.id == first), output=[{"id": "m"}]))
    await store.turns.change(first, lambda turn: Write(turn, delete=True))
    assert await count(store, "texts WHERE name LIKE 'damaged%'") == 0
