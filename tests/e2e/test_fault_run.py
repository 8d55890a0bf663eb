import pytest

from benchmarks.faults import FAULTS, fault_run


@pytest.mark.soak
@pytest.mark.timeout(300)
async def test_a_small_fault_run_breaks_no_promise(servers, http, cluster, postgres_store):
    found, faults = await fault_run(servers, http, cluster, postgres_store, turns=60, seed=5, rate=6, fault_every=2)
    assert found.violations == {}
    assert set(faults) == set(FAULTS) and found.ends.total() == 60
    assert found.counts["taken by force"] and found.counts["accepted steers"] and found.counts["Stops"]
