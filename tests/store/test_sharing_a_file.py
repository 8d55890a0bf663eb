"""An SQLite file with an instance that drains, and its successor."""

import pytest

from tests.store.stock import add, batch, numbers


@pytest.fixture
def config(tmp_path):
    return {"url": f"sqlite:///{tmp_path}/longtask.db"}


async def append_deltas(store, first, last):
    deltas = batch("t", first, last)
    deltas.only_deltas = True
    await store.database.append([deltas])


async def test_the_successor_reads_every_delta_of_the_other(store, open_with, config):
    await add(store, "t")
    await append_deltas(store, 1, 2)
    await store.database.make_way()
    successor = await open_with(**config)
    await append_deltas(store, 3, 4)
    await store.database.append([batch("t", 5, 5)])
    assert await numbers(successor, "t") == [0, 1, 2, 3, 4, 5]


async def test_an_instance_that_writes_keeps_its_lease_and_one_that_is_gone_is_known_dead(
    store, open_with, config, monkeypatch
):
    monkeypatch.setattr("proxy.store.sqlite._RENEW_EVERY", 0)
    await store.database.make_way()
    successor = await open_with(**config)
    await successor.database.fetch("UPDATE instances SET renewed_at = 1")
    await add(store, "t", holder=store.database.instance_id)
    assert await successor.leases.orphaned(successor.database.instance_id, 600) == {}
    assert await successor.leases.of_the_dead() == {}
    await store.database.close()
    assert await successor.leases.of_the_dead() == {"t": 1}
