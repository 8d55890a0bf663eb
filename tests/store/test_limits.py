import asyncio

import pytest

from proxy.store.limits import OwnerLimits
from proxy.store.turns import Write
from proxy.turn.model.errors import STATUS_OF, RequestError
from tests.store.stock import end, new_turn


@pytest.fixture(autouse=True)
def code(monkeypatch):
    monkeypatch.setitem(STATUS_OF, "owner_limit_reached", 429)


async def start(store, turn_id, limits, **fields):
    """True if it was stored, False for a twin, or else the seconds to wait."""
    try:
        return await store.turns.create(Write(new_turn(turn_id, **fields)), None, limits)
    except RequestError as error:
        assert error.code == "owner_limit_reached" and await store.turns.get(turn_id) is None
        return float(error.retry_after)


@pytest.mark.parametrize("limits", [OwnerLimits(turns_per_owner=2), OwnerLimits(starts_per_minute=2)])
async def test_of_six_starts_at_once_exactly_two_are_accepted(open_with, config, store, limits):
    instances = [store, await open_with(**config) if config["url"].startswith("postgres") else store]
    for owner in "abcde":
        starts = (start(instances[n % 2], f"{owner}{n}", limits, owner=owner) for n in range(6))
        assert sum(each is True for each in await asyncio.gather(*starts)) == 2


async def test_an_end_makes_room_and_a_twin_needs_none(store):
    limits = OwnerLimits(turns_per_owner=1)
    assert await start(store, "a", limits, idempotency_key="k") is True
    assert await start(store, "twin", limits, idempotency_key="k") is False
    assert await start(store, "b", limits) == 5
    await end(store, "a")
    assert await start(store, "b", limits) is True


async def test_deleting_a_turn_does_not_give_its_start_back(store):
    limits = OwnerLimits(starts_per_minute=1)
    await start(store, "a", limits)
    await store.turns.change("a", lambda turn: Write(turn, delete=True))
    await store.database.fetch("UPDATE starts SET started_at = started_at - 30")
    await store.retention.sweep(0, 0)
    assert 20 <= await start(store, "b", limits) <= 30
    await store.database.fetch("UPDATE starts SET started_at = started_at - 30")
    assert await start(store, "b", limits) is True
