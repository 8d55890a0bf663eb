"""From the release before this one, with turns waiting and running, as docs/upgrading.md says."""

import asyncio
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.e2e.steps import begin_drain, final_of
from tests.support.api import PATIENCE, scenario
from tests.support.processes import COMMAND, ROOT, clean_environ, toml_of

RELEASE = "c885959"
HELD = {"longtask": {"approvals": "hold"}}
# Long enough for format 2 to store it as a text of its own.
LARGE = {"result_bytes": 20_000}
# Long enough for a turn to reach its checkpoint once it is released.
DRAIN = {"drain": 100}


@pytest.fixture(scope="session")
def old_release(tmp_path_factory):
    """The variables under which the command is the old release."""
    folder = tmp_path_factory.mktemp("release")
    archive = ["git", "archive", "--output", folder / "release.tar", RELEASE, "proxy"]
    if not shutil.which("git") or subprocess.run(archive, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"needs git and a clone that has {RELEASE}")
    subprocess.run(["tar", "-xf", "release.tar"], cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.soak)])
def store(request):
    return request.getfixturevalue("postgres_store") if request.param == "postgres" else {}


async def in_mid_segment(api, simulator, task, **body):
    """A background turn that has run a tool, and whose agent waits for `simulator.release`."""
    stream = await api.stream(background=True, **scenario(task=task, hold="checkpoint", **LARGE), **body)
    await stream.until("response.output_item.done")
    await simulator.wait(task, "holding")
    stream.leave()
    return stream.id


async def asking(api, task):
    """A turn that waits for an approval, and that approval's id."""
    stream = await api.stream(background=True, **scenario("approval", task, **LARGE), **HELD)
    [request] = (await stream.until("waiting"))["longtask"]["pending"]
    stream.leave()
    return stream.id, request["id"]


async def assert_completes(api, simulator, turn_id, task):
    response = await final_of(api, turn_id)
    assert response["status"] == "completed", response["longtask"]
    assert set((await simulator.task(task))["tool_runs"].values()) == {1}
    return response


async def test_one_instance_is_drained_and_replaced(fleet_of, simulator, store, old_release):
    [process] = (await fleet_of(1, simulator, store=store, server=DRAIN, environ=old_release)).serving
    old = process.using("ann")
    conversation = (await old.post("/v1/conversations", {}))["id"]
    ended = await old.stream(conversation=conversation, **scenario("short", "ended", **LARGE))
    before = await ended.final()
    items = await old.get(f"/v1/conversations/{conversation}/items")
    waiting, approval = await asking(old, "waiting")
    running = await in_mid_segment(old, simulator, "running")
    await old.steer(running, "Only Europe")
    await begin_drain(process)
    await simulator.release("running")
    await process.exited()

    [process] = (await fleet_of(1, simulator, store=store)).serving
    new = process.using("ann")
    await process.using("bob").get(f"/v1/responses/{before['id']}", expect=404)
    output = (await new.turn(before["id"]))["output"]
    assert [each.pop("phase") for each in output if each["type"] == "message"][-1] == "final_answer"
    assert output == before["output"]
    assert await (await new.resume(before["id"])).rest() == ended.events
    assert await new.get(f"/v1/conversations/{conversation}/items") == items
    assert {each["id"] for each in (await new.get("/v1/responses?state=waiting"))["data"]} >= {waiting}

    moved = await assert_completes(new, simulator, running, "running")
    assert [steer["state"] for steer in moved["longtask"]["steering"]] == ["read"]
    segments = (await new.get(f"/v1/responses/{running}/segments"))["data"]
    assert [each["index"] for each in segments] == [1, 2, 3]
    await new.answer(waiting, approval, approve=True)
    await assert_completes(new, simulator, waiting, "waiting")
    following = await new.stream("And then?", conversation=conversation, **scenario("echo", "following"))
    assert (await following.final())["status"] == "completed"
    assert (await simulator.task("following"))["user_messages"] == ["Why?", "And then?"]


async def test_a_killed_instance_is_replaced_and_only_a_backup_goes_back(fleet_of, simulator, old_release, tmp_path):
    [old] = (await fleet_of(1, simulator, environ=old_release)).serving
    waiting, approval = await asking(old, "waiting")
    cut = await in_mid_segment(old, simulator, "cut")
    old.kill()
    with (
        closing(sqlite3.connect(tmp_path / "longtask.db")) as live,
        closing(sqlite3.connect(tmp_path / "copy")) as copy,
    ):
        live.backup(copy)

    [new] = (await fleet_of(1, simulator)).serving
    interrupted = await new.turn(cut)
    assert interrupted["longtask"]["failure"]["code"] == "proxy_interrupted" and interrupted["output"]
    continued = await new.post(f"/v1/responses/{cut}/continue", {})
    assert continued["status"] == "completed"
    new.terminate()
    await new.exited()

    with pytest.raises(AssertionError, match="has format 3, from a newer release"):
        await fleet_of(1, simulator, environ=old_release)
    (tmp_path / "copy").replace(tmp_path / "longtask.db")
    [old] = (await fleet_of(1, simulator, environ=old_release)).serving
    await old.get(f"/v1/responses/{continued['id']}", expect=404)
    await old.answer(waiting, approval, approve=True)
    await assert_completes(old, simulator, waiting, "waiting")


@pytest.mark.parametrize("stopped", ["old", "new"])
async def test_a_new_instance_waits_for_the_old_one(fleet_of, simulator, store, old_release, tmp_path, stopped):
    [old] = (await fleet_of(1, simulator, store=store, environ=old_release)).serving
    (tmp_path / "new.toml").write_text(toml_of({"store": store, "routes": [{"upstream": simulator.url}]}))
    command = [*COMMAND, "serve", "--config", "new.toml", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    new = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=clean_environ(), **pipes)
    try:
        async with asyncio.timeout(PATIENCE):
            assert b"waiting_for_older_instances" in await new.stderr.readline()
            assert (await (await old.stream(**scenario("short"))).final())["status"] == "completed"
            (old if stopped == "old" else new).terminate()
            assert (b"listening on" in await new.stdout.readline()) == (stopped == "old")
    finally:
        if new.returncode is None:
            new.kill()
        await new.communicate()
