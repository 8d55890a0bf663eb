import asyncio
from dataclasses import replace

import pytest

from proxy.turn.model.errors import RequestError
from tests.store.stock import REQUEST, add, add_conversation, end, entry, existing, numbers

LATER = 100.0
UNFINISHED = {
    "running": {},
    "handed over": {"holder": None},
    "asking": {"holder": None, "state": "waiting", "waiting_for": "answers"},
    "without a credential": {"holder": None, "state": "waiting", "waiting_for": "credential"},
}


async def sweep_fully(store):
    """One sweep may leave a turn whose last child it deleted."""
    for _ in range(3):
        await store.retention.sweep(LATER, LATER)


async def test_events_go_first_and_then_the_turn(store):
    await add(store, "t", entry("m1"))
    await end(store, "t", at=10.0)
    await store.retention.sweep(9, 9)
    assert await numbers(store, "t") == [0]
    await store.retention.sweep(11, 9)
    assert (await store.turns.get("t")).events_expired
    assert (await numbers(store, "t"), await store.entries.of_turn("t")) == ([], [entry("m1")])
    await store.retention.sweep(11, 11)
    assert (await store.turns.get("t"), await store.entries.of_turn("t")) == (None, [])


async def test_one_sweep_clears_more_than_one_transaction_holds(store):
    ids = [f"t{n}" for n in range(130)]
    await asyncio.gather(*(add(store, each, state="completed", holder=None) for each in ids))
    await store.retention.sweep(LATER, LATER)
    assert await existing(store, *ids) == []


@pytest.mark.parametrize("fields", UNFINISHED.values(), ids=UNFINISHED)
async def test_nothing_is_deleted_under_an_unfinished_turn(store, fields):
    await add_conversation(store, "c", entry("m0"))
    await add(store, "first", entry("m1"), conversation_id="c")
    await end(store, "first")
    await add(store, "second", entry("m2"), parent_id="first")
    await end(store, "second")
    await add(store, "t", entry("m3"), parent_id="second", **fields)
    await add_conversation(store, "busy", entry("b0"))
    await add(store, "unstored", conversation_id="busy", request=replace(REQUEST, store=False), **fields)
    await sweep_fully(store)
    await store.retention.drop_unstored(LATER, 0)
    assert await store.entries.up_to("t") == [entry(f"m{n}") for n in range(4)]
    assert await store.entries.of_conversation("busy") == [entry("b0")]
    assert await numbers(store, "t") == await numbers(store, "unstored") == [0]


async def test_a_turn_is_kept_as_long_as_the_last_one_built_on_it(store):
    await add_conversation(store, "c")
    for turn_id, ended_at, fields in (
        ("parent", 2.0, {}),
        ("child", LATER + 1, {"parent_id": "parent"}),
        ("early", 2.0, {"conversation_id": "c"}),
        ("late", LATER + 1, {"conversation_id": "c"}),
    ):
        await add(store, turn_id, **fields)
        await end(store, turn_id, at=ended_at)
    everything = ["parent", "child", "early", "late"]
    await sweep_fully(store)
    assert await existing(store, *everything) == everything
    await store.retention.sweep(LATER + 2, LATER + 2)
    assert (await existing(store, *everything), await store.conversations.get("c")) == ([], None)


@pytest.mark.parametrize("link", ["parent", "conversation", "parent in a conversation"])
async def test_a_turn_started_during_a_sweep_has_its_whole_history_or_is_refused(store, link):
    async def build_on(n):
        for _ in range(n % 12):
            await store.turns.get("some delay")
        fields = {"conversation_id": f"c{n}"} if link == "conversation" else {"parent_id": f"old{n}"}
        try:
            await add(store, f"new{n}", entry("m2"), **fields)
        except RequestError as error:
            assert error.code in ("previous_response_not_found", "conversation_not_found")

    for n in range(24):
        await add_conversation(store, f"c{n}")
        await add(store, f"old{n}", entry("m1"), conversation_id=None if link == "parent" else f"c{n}")
        await end(store, f"old{n}")
        await asyncio.gather(store.retention.sweep(0, LATER), build_on(n))
        if await store.turns.get(f"new{n}"):
            assert await store.entries.up_to(f"new{n}") == [entry("m1"), entry("m2")]


async def test_the_reader_of_a_stored_turn_is_noted_only_until_its_end(store):
    await add(store, "running")
    await add(store, "ended")
    await end(store, "ended")
    await store.leases.saw(["running", "ended"])
    assert await store.leases.last_seen_ago("running") is not None
    assert await store.leases.last_seen_ago("ended") is None


async def test_an_unstored_turn_goes_once_nobody_reads_it(store):
    for turn_id in ("read", "unread"):
        await add(store, turn_id, request=replace(REQUEST, store=False))
        await end(store, turn_id)
    await store.leases.saw(["read"])
    await store.retention.drop_unstored(LATER, 600)
    assert await existing(store, "read", "unread") == ["read"]
    assert await numbers(store, "unread") == []
