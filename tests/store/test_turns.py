import asyncio
from dataclasses import replace

import pytest

from proxy.store.database import Batch
from proxy.store.paging import PageQuery
from proxy.store.turns import Write
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Steer
from tests.store.stock import REQUEST, add, add_conversation, batch, chunk, end, entry, new_turn, numbers, take, update

AWKWARD = "nul \x00, lone \ud83d, quote ', percent %s, $1, \u2028 and \U0001f600"


async def outcomes(*works):
    results = await asyncio.gather(*works, return_exceptions=True)
    return sorted(each.code if isinstance(each, RequestError) else repr(each) for each in results)


async def test_a_turn_outlives_the_connection(open_with, config, store):
    await add(store, "t", entry("m1"))
    await store.database.append([batch("t", 1, 2)])
    await store.database.close()
    again = await open_with(**config)
    assert (await again.turns.get("t")).turn == new_turn("t", entry_count=1)
    assert (await numbers(again, "t"), await again.entries.of_turn("t")) == ([0, 1, 2], [entry("m1")])


async def test_nul_lone_surrogates_and_huge_numbers_come_back_unchanged(store):
    body = {AWKWARD: AWKWARD, "big": 2**70}
    await add_conversation(store, "c")
    await store.conversations.set_metadata("c", body)
    await add(store, "t", entry("m1", AWKWARD), request=replace(REQUEST, body=body), conversation_id="c")
    await store.database.append([Batch("t", 1, None, "c", 1, [entry("m2", AWKWARD)])])
    steering = (Steer("s", AWKWARD, "step"),)
    await store.turns.change("t", lambda turn: Write(replace(turn, steering=steering), output=[body]))
    stored = await store.turns.get("t")
    assert (stored.turn.request.body, stored.turn.steering, stored.output) == (body, steering, [body])
    assert await store.entries.of_conversation("c") == [entry("m1", AWKWARD), entry("m2", AWKWARD)]
    assert (await store.conversations.get("c")).metadata == body


@pytest.mark.parametrize("odd_id", ["t\x00", "t\ud83d", "t' OR '1' = '1", "%"], ids=ascii)
async def test_an_id_that_nothing_can_have_matches_nothing(store, odd_id):
    await add_conversation(store, "t")
    await add(store, "t", entry("t"), conversation_id="t")
    assert await store.turns.get(odd_id) is None
    assert await store.conversations.get(odd_id) is None
    assert await store.entries.transcript_item("t", odd_id) is None
    assert await outcomes(store.turns.page(None, PageQuery(after=odd_id))) == ["invalid_request"]


async def test_changes_at_the_same_moment_all_count(store):
    await add(store, "t")
    await asyncio.gather(
        *(store.turns.change("t", lambda turn: Write(replace(turn, steps=turn.steps + 1))) for _ in range(40))
    )
    assert (await store.turns.get("t")).turn.steps == 40


async def test_a_rule_that_raises_leaves_the_turn_unchanged_and_unlocked(store):
    await add(store, "t")
    with pytest.raises(ZeroDivisionError):
        await store.turns.change("t", lambda turn: 1 / 0)
    assert await store.database.append([batch("t", 1, 1)]) == {}
    assert await update(store, "t") == new_turn("t")


async def test_of_twins_with_one_idempotency_key_one_is_stored(store):
    stored = await asyncio.gather(*(add(store, f"t{n}", idempotency_key="k") for n in range(8)))
    assert sum(stored) == 1
    assert (await store.lookups.with_key("ada", "k")).turn.id == f"t{stored.index(True)}"
    assert await add(store, "other", idempotency_key="k", owner="bo")


async def test_of_turns_started_together_in_a_conversation_one_runs(store):
    await add_conversation(store, "c")
    results = await outcomes(*(add(store, f"t{n}", entry(f"m{n}"), conversation_id="c") for n in range(6)))
    assert results == ["True", *["conversation_busy"] * 5]
    assert len(await store.entries.of_conversation("c")) == 1


async def test_a_turn_built_on_a_stale_history_is_refused(store):
    await add_conversation(store, "c")
    read_earlier = await store.conversations.get("c")
    await store.conversations.change_items(read_earlier, 2.0, add=[entry("m1")])
    stale = store.turns.create(Write(new_turn("t", conversation_id="c")), read_earlier.revision)
    assert await outcomes(stale) == ["conversation_busy"]


async def test_deleting_a_conversation_takes_its_turns_but_never_a_running_one(store):
    await add_conversation(store, "c", entry("m0"))
    await add(store, "t", entry("m1"), conversation_id="c")
    assert await outcomes(store.conversations.delete("c")) == ["conversation_busy"]
    await end(store, "t")
    await store.conversations.delete("c")
    assert (await store.turns.get("t"), await store.entries.of_conversation("c")) == (None, [])


async def test_pages_hold_each_of_an_owners_turns_once(store):
    for n in range(7):
        await add(store, f"t{n}", owner="bo" if n == 3 else "ada")
    first = await store.turns.page(["ada"], PageQuery(limit=4))
    second = await store.turns.page(["ada", "cy"], PageQuery(limit=4, after=first.data[-1].turn.id))
    assert [each.turn.id for each in first.data + second.data] == ["t6", "t5", "t4", "t2", "t1", "t0"]
    assert (first.has_more, second.has_more) == (True, False)


async def test_an_append_sent_again_adds_nothing_twice(store):
    await add(store, "t")
    first, grown = batch("t", 1, 3, entry("m1")), batch("t", 1, 6, entry("m1"), entry("m2"))
    for each in (first, first, grown, first, batch("t", 7, 7)):
        assert await store.database.append([each]) == {}
    for cursor in range(-1, 8):
        assert await numbers(store, "t", cursor) == list(range(cursor + 1, 8))
    assert await store.entries.of_turn("t") == [entry("m1"), entry("m2")]


async def test_only_the_holder_at_the_turns_epoch_appends(store):
    for each in ("kept", "taken", "ended"):
        await add(store, each)
    await take(store, "taken")
    await end(store, "ended")
    stale = [batch(each, 1, 2, entry("stale")) for each in ("taken", "ended", "gone")]
    refusals = await store.database.append([*stale, batch("kept", 1, 2), batch("taken", 50, 51, epoch=2)])
    assert refusals == {("taken", 1): "lost", ("ended", 1): "lost", ("gone", 1): "lost"}
    assert [await numbers(store, each) for each in ("kept", "taken", "ended")] == [[0, 1, 2], [0, 50, 51], [0]]
    assert [await store.entries.of_turn(each.turn_id) for each in stale] == [[], [], []]


async def test_nothing_lands_after_a_takeover_that_races_with_appends(store):
    async def race(turn_id):
        await add(store, turn_id)

        async def append_until_lost():
            last = 0
            while (refusals := await store.database.append([batch(turn_id, last + 1, last + 1)])) != {
                (turn_id, 1): "lost"
            }:
                last += not refusals
            return last

        appending = asyncio.create_task(append_until_lost())
        await store.turns.get(turn_id)
        await take(store, turn_id)
        replayed = await numbers(store, turn_id)
        assert list(range(await appending + 1)) == replayed == await numbers(store, turn_id)

    for round_number in range(10):
        await asyncio.gather(*(race(f"t{round_number}-{n}") for n in range(4)))


async def test_a_long_log_is_read_in_bounded_pages_and_ends_only_at_its_end(store):
    await add(store, "t")
    for n in range(1, 41):
        await store.database.append([Batch("t", 1, chunk(n, n, "x" * 100_000))])
    assert not (await store.events.read("t", 40)).at_end
    await end(store, "t", next_sequence=41)
    page = await store.events.read("t", -1)
    assert len(page.frames) < 2_000_000 and not page.at_end
    assert await numbers(store, "t") == list(range(41))
    assert (await store.events.read("t", 39)).at_end
    assert await store.events.heads(["t", "gone"]) == {"t": ("ended", 40)}


async def test_leases_tell_whose_turns_are_orphans(store):
    leases = store.leases
    for turn_id, holder in (("mine", "a"), ("theirs", "b"), ("unleased", "c"), ("free", None)):
        await add(store, turn_id, holder=holder)
    await leases.renew("a")
    await leases.renew("b")
    await leases.enrol_holders()
    assert await leases.orphaned("a", 600) == {}
    assert await leases.orphaned("a", -1) == {"theirs": 1, "unleased": 1}
    await leases.give_up("b")
    assert await leases.orphaned("a", 600) == {"theirs": 1}
    assert (await leases.handed_over(), await leases.held_by("a")) == ({"free": 1}, {"mine": 1})
