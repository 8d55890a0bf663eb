"""The list of turns under each filter."""

import contextlib
import sqlite3
import subprocess
import time
from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import quote

import pytest

from tests.support import postgres
from tests.support.api import scenario
from tests.support.processes import ROOT

AUTH = {"identity": "header", "trusted_proxies": ["127.0.0.1"], "admins": ["root"]}
ODD_NAME = "o'neil %_+&@example.com"


async def ids(api, query):
    return [each["id"] for each in (await api.get(f"/v1/responses?order=asc&{query}"))["data"]]


async def test_each_filter_finds_its_turns_and_no_others(simulator, start_proxy):
    other = {"name": "other", "match": "other", "upstream": simulator.url}
    api = await start_proxy(simulator, name="main", match="main", approvals="hold", auth=AUTH, routes=[other])
    ann, odd, root = (api.using("a token", X_Forwarded_User=name) for name in ("ann", ODD_NAME, "root"))

    async def run(person, route, name, until):
        turn_id = await person.start(model=route, **scenario(name, name))
        await (await person.resume(turn_id)).until(until)
        return turn_id

    done = await run(ann, "main", "short", "response.completed")
    failed = await run(odd, "other", "error", "response.failed")
    between = time.time()
    waiting = await run(ann, "main", "approval", "waiting")
    running = await odd.start(model="main", **scenario(hold="tool"))
    in_india = datetime.fromtimestamp(between, timezone(timedelta(hours=5, minutes=30))).isoformat()
    without_zone = datetime.fromtimestamp(between, UTC).replace(tzinfo=None).isoformat(" ")

    for query, expected in {
        "state=running": [running],
        "state=waiting": [waiting],
        "status=in_progress": [waiting, running],
        "status=completed": [done],
        "status=failed&state=running": [],
        "route=other": [failed],
        "route=other&state=waiting": [],
        "owner=ann": [done, waiting],
        f"owner={quote(ODD_NAME)}": [failed, running],
        "owner=%25": [],
        "owner=a%00": [],
        "code=agent_error": [failed],
        f"created_after={between}": [waiting, running],
        f"created_before={between}": [done, failed],
        f"created_before={quote(in_india)}": [done, failed],
        f"created_before={in_india}": [done, failed],
        f"created_before={without_zone}": [done, failed],
        "created_before=2020-01-01": [],
        "route=main&limit=2": [done, waiting],
        f"route=main&after={waiting}": [running],
    }.items():
        assert await ids(root, query) == expected, query
        assert await ids(ann, query) == [each for each in expected if each in (done, waiting)], query

    await odd.stop(running)
    assert (await ids(root, "state=running"), await ids(root, "code=cancelled")) == ([], [running])
    whole = await root.turn(done)
    assert whole["longtask"].pop("answer")
    assert whole.pop("output") and (whole["longtask"]["owner"], whole["longtask"]["route"]) == ("ann", "main")
    assert (await root.get("/v1/responses?summary=true&state=completed"))["data"] == [whole]


async def test_a_bad_value_is_refused_with_the_parameters_name(agent, start_proxy):
    api = await start_proxy(agent)
    times = ("yesterday", "nan", "inf", "-1", "", "2026-13-01", "1767225600000", "9" * 400, "%00")
    for query in (
        *("state=done", "state=", "state=running&state=failed", "status=running", "code=oops", "summary=perhaps"),
        *("route=mian", "route=%00", "route=", "owner=", "after=resp_none", "after=resp_none&state=failed", "limit=0"),
        *(f"created_{side}={each}" for side in ("after", "before") for each in times),
    ):
        error = (await api.get(f"/v1/responses?{query}", expect=400))["error"]
        assert error["param"] == query.partition("=")[0] and error["param"] in error["message"], query


async def test_every_list_refuses_an_unknown_parameter_but_not_what_clients_add(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = f"conversations/{(await api.post('/v1/conversations'))['id']}"
    turn = f"responses/{await api.start()}"
    lists = ("responses", "conversations", "models", f"{turn}/input_items", f"{turn}/segments", f"{conversation}/items")
    for path in lists:
        error = (await api.get(f"/v1/{path}?stat=failed", expect=400))["error"]
        assert error["param"] == "stat" and "failed" not in error["message"], path
        added = "include[]=message.output_text.logprobs&api-version=preview&api_key=secret"
        assert await api.get(f"/v1/{path}?{added}") == await api.get(f"/v1/{path}")


@pytest.fixture
def store_of_format_1(request, store_settings):
    formats = ROOT / "tests/store/formats"
    if "schema" in store_settings:
        script = (formats / "1.postgres.sql").read_text().replace("format_1", store_settings["schema"])
        psql = [postgres.programs_folder() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", store_settings["url"]]
        subprocess.run(psql, input=script, text=True, check=True, stdout=subprocess.DEVNULL)
    else:
        with contextlib.closing(sqlite3.connect(store_settings["url"].removeprefix("sqlite:///"))) as connection:
            connection.executescript((formats / "1.sqlite.sql").read_text())
    return {"keep_events": 10**9, "keep_turns": 10**9}


async def test_turns_of_format_1_are_filtered_even_by_a_route_that_is_gone(agent, start_proxy, store_of_format_1):
    api = await start_proxy(agent, name="renamed", store=store_of_format_1)
    owner = api.using("a token")
    steered, stopped, held = await ids(owner, "")
    name = (await owner.turn(held))["longtask"]["owner"]
    assert await ids(owner, "route=main") == await ids(owner, f"owner={name}") == [steered, stopped, held]
    assert (await ids(owner, "code=cancelled"), await ids(owner, "state=waiting")) == ([stopped], [held])
    assert await ids(owner, "route=main&state=failed") == []
    await api.using("another token").get("/v1/responses?route=main", expect=400)

    segments = (await owner.get(f"/v1/responses/{steered}/segments"))["data"]
    assert [each.pop("index") for each in segments] == [1, 2]
    assert len(segments[0]) == 12 and {value for each in segments for value in each.values()} == {None}
