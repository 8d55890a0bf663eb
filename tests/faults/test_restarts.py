"""One instance on SQLite and on default settings, replaced again and again under load."""

import asyncio
import itertools
from collections import Counter

import aiohttp
import pytest

from tests.faults.audit import audit
from tests.faults.run import PROTOCOLS
from tests.faults.user import Plan, User
from tests.support.api import SimulatorControls
from tests.support.fleet import Fleet

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]

FRONTS = [("responses", True), *((protocol, False) for protocol in PROTOCOLS)]
TASK = {"segments": 3, "steps": 1, "deltas": 20}


def counting_into(mishaps):
    """The users try again in silence, so what makes them do so is counted here."""

    async def failed(session, context, call):
        mishaps[repr(call.exception)] += 1

    async def answered(session, context, call):
        if call.response.status >= 400:
            mishaps[call.response.status] += 1

    trace = aiohttp.TraceConfig()
    trace.on_request_exception.append(failed)
    trace.on_request_end.append(answered)
    return trace


@pytest.mark.parametrize(("streams", "restarts"), [(20, 3), (200, 10)])
async def test_no_connection_is_refused_and_no_word_lost(servers, http, stack, monkeypatch, streams, restarts):
    # On a busy machine a stream may be silent for long, and a user who gave up would look like a cut.
    monkeypatch.setattr("tests.support.api.PATIENCE", 300)
    simulator = SimulatorControls(http, servers.simulator(pace=0.6).url)
    mishaps = Counter()
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), trace_configs=[counting_into(mishaps)])
    fleet = Fleet(servers, await stack.enter_async_context(session), simulator.url)
    await fleet.grow()
    users = []

    async def keep_streaming(protocol, background):
        while len(fleet.ever_started) <= restarts:
            plan = Plan(protocol=protocol, options=TASK, background=background, patience=300)
            users.append(user := User(fleet, f"task-{len(users)}", plan))
            await user.run()

    async with asyncio.TaskGroup() as group:
        for front in itertools.islice(itertools.cycle(FRONTS), streams):
            group.create_task(keep_streaming(*front))
            await asyncio.sleep(0.02)
        for _ in range(restarts):
            [old] = fleet.serving
            while len(old.logged("turn_started")) < streams / 4:
                await asyncio.sleep(0.2)
            await fleet.succeed(old, "--replace")
    for old in fleet.ever_started[:-1]:
        await old.exited()
        assert old.logged("draining")[0]["turns"]

    assert not mishaps
    assert [fleet.logged(event) for event in ("store_down", "turn_lost")] == [[], []]
    assert {user.connections for user in users} == {1}
    assert [(user.plan.protocol, user.seen) for user in users if user.seen and user.seen.ending != "completed"] == []
    found = await audit(users, fleet, simulator)
    assert (found.violations, found.ends) == ({}, {"completed": len(users)})
    assert len(fleet.logged("turn_started")) == len(users)
