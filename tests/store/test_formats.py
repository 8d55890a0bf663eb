"""A store of every released format opens whole. The files in `formats` are never made again."""

import contextlib
import json
import sqlite3
import subprocess
from pathlib import Path

import pytest

from proxy.simulator import check_history
from proxy.store.migrations import FORMAT
from tests.support import postgres, wire

FORMATS = Path(__file__).with_name("formats")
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


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("number", range(1, FORMAT))
async def test_it_reads_the_same_and_its_waiting_turn_goes_on(request, tmp_path, agent, start_proxy, number, database):
    script = FORMATS / f"{number}.{database}.sql"
    if database == "sqlite":
        store = {"url": f"sqlite:///{tmp_path}/old.db"}
        with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
            connection.executescript(script.read_text())
    else:
        store = {"url": request.getfixturevalue("cluster").url, "schema": f"format_{number}"}
        psql = [postgres.programs_folder() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", script]
        subprocess.run([*psql, store["url"]], check=True, stdout=subprocess.DEVNULL)
    then = json.loads(script.with_suffix(".json").read_text())
    api = (await start_proxy(agent, name="main", store=store | FOREVER)).using("a token")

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
