import asyncio
from dataclasses import replace

import pytest

from proxy.store.outbox import Hook
from proxy.store.turns import Write
from tests.store.stock import add, new_turn


def hooks(receiver, count):
    return [Hook(f"h{n}", receiver, b'{"data":{"id":"t","metadata":{"n":%d}}}' % n) for n in range(count)]


async def cause(store, *caused):
    await add(store, "t")
    await store.turns.change("t", lambda turn: Write(turn, hooks=caused))


async def test_a_hook_is_stored_with_its_change_or_not_at_all(store):
    await add(store, "t", idempotency_key="k")
    assert not await store.turns.create(Write(new_turn("twin", idempotency_key="k"), hooks=hooks("a", 1)))
    with pytest.raises(TypeError):
        await store.turns.change("t", lambda turn: Write(replace(turn, steps=1), hooks=None))
    assert (await store.outbox.count_waiting(), (await store.turns.get("t")).turn.steps) == ({}, 0)
    await cause(store, *hooks("a", 2), *hooks("a", 2), *hooks("b", 1))
    assert await store.outbox.count_waiting() == {"a": 2, "b": 1}


async def test_the_hooks_of_a_deleted_turn_are_still_sent_but_without_its_metadata(store):
    await cause(store, *hooks("a", 2))
    await store.turns.create(Write(new_turn("kept"), hooks=hooks("b", 1)))
    await store.turns.change("t", lambda turn: Write(turn, delete=True))
    assert [hook.body for hook in await store.outbox.claim("a", 5, 0)] == [b'{"data":{"id":"t","metadata":null}}'] * 2
    assert await store.outbox.claim("b", 5, 0) == hooks("b", 1)


async def test_senders_that_claim_at_once_share_no_hook(store):
    await cause(store, *hooks("a", 30), *hooks("b", 1))
    claims = await asyncio.gather(*(store.outbox.claim("a", 5, 60) for _ in range(8)))
    assert sorted(hook.id for claim in claims for hook in claim) == sorted(hook.id for hook in hooks("a", 30))
    assert 50 < await store.outbox.next_due_in("a") <= 60 and await store.outbox.next_due_in("b") == 0


async def test_a_hook_comes_back_until_it_is_sent(store):
    outbox = store.outbox
    await cause(store, *hooks("a", 1), *hooks("b", 1))
    assert await outbox.claim("a", 5, 0) == await outbox.claim("a", 5, 60) == hooks("a", 1)
    await outbox.reschedule(hooks("a", 1)[0], 0)
    [again] = await outbox.claim("a", 5, 0)
    assert again.attempts == 1
    await outbox.reschedule(again, 60)
    assert await outbox.claim("a", 5, 0) == []
    await outbox.mark_sent(again)
    assert (await outbox.next_due_in("a"), await outbox.count_waiting()) == (None, {"b": 1})


async def test_the_oldest_hooks_are_dropped_past_the_bound_and_all_past_the_age(store):
    await cause(store, *hooks("a", 5), *hooks("b", 2))
    assert await store.outbox.drop(older_than=60, keep=2) == {"a": 3}
    assert await store.outbox.claim("a", 5, 0) == hooks("a", 5)[3:]
    assert await store.outbox.drop(older_than=-1, keep=2) == {"a": 2, "b": 2}
