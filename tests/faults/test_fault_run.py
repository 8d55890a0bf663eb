import pytest

from tests.faults.run import AGENTS, FAULTS, PROTOCOLS, FaultRun

pytestmark = [pytest.mark.soak, pytest.mark.timeout(400)]


@pytest.fixture
def run(servers, http, cluster, postgres_store):
    return FaultRun(servers, http, cluster, postgres_store, seed=5)


async def test_a_small_fault_run_breaks_no_promise(run):
    faults, found = await run.run(turns=100, rate=6, fault_every=2, neighbour=0.05), run.found
    assert found.violations == {}
    assert set(faults) == set(FAULTS) and found.ends.total() == 100
    assert all(found.ends_on(agent)["completed"] for agent in AGENTS)
    assert all(found.counts[f"turns over {protocol}"] for protocol in PROTOCOLS)
    for happening in ("taken by force", "reattachments", "accepted steers", "Stops", "ends told by webhook"):
        assert found.counts[happening], happening


async def test_a_hostile_owner_costs_the_others_no_turn(run):
    await run.run(turns=100, rate=4, fault_every=None, faults=(), neighbour=1)
    assert run.found.violations == {} and run.found.ends.total() == 100
    assert "proxy_interrupted" not in run.found.ends
    assert run.neighbour_got[200] and run.neighbour_got[413] and "cut" not in run.neighbour_got
