import pytest

from tests.support.api import SimulatorControls
from tests.support.fleet import Fleet


@pytest.fixture
def fleet_of(servers, http):
    """Starts replicas of the real command. Without `store` they use one SQLite file."""
    fleets = []

    async def start(count, upstream, **settings):
        fleets.append(Fleet(servers, http, upstream.url, **settings))
        await fleets[-1].grow(count)
        return fleets[-1]

    yield start
    assert [crash for fleet in fleets for crash in fleet.crashes] == []


@pytest.fixture
def paced_simulator(servers, http):
    """In a process of its own, for tests with many turns."""
    return lambda pace: SimulatorControls(http, servers.simulator(pace=pace).url)


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request):
    return request.getfixturevalue("postgres_store") if request.param == "postgres" else {}
