"""Totals are exact for any span of time, before and after the log is added up."""

import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from proxy.store import usage
from proxy.store.turns import Write
from tests.store.stock import count, new_turn

DAY = 86400
NOW = 1_800_000_000.0


def spent(number, owner, created_at):
    tokens = {"input_tokens": number, "output_tokens": 1}
    return new_turn(f"resp_{number}", owner=owner, owner_name=owner, created_at=created_at, usage=tokens, segments=2)


async def test_any_span_has_exactly_its_turns(store):
    chance = random.Random(1)
    turns = [spent(n, chance.choice("ab"), NOW - chance.uniform(0, 89 * DAY)) for n in range(200)]
    turns += [spent(200 + n, "a", NOW // DAY * DAY + each) for n, each in enumerate((-0.25, 0, 0.75))]

    async def log(session, some):
        for turn in some:
            await usage.log(session, turn)

    await store.database.write(lambda session: log(session, turns[50:]))
    await usage.add_up(store.database, NOW)
    await store.database.write(lambda session: log(session, turns[:50]))
    for _ in range(12):
        after, before = sorted(NOW + DAY - chance.uniform(0, 90 * DAY) for _ in range(2))
        for owners, key in [(None, "owner"), (None, "day"), (["a"], "day"), (["b"], "route")]:
            expected = Counter()
            for turn in turns:
                if after <= turn.created_at < before and turn.owner in (owners or "ab"):
                    day = f"{datetime.fromtimestamp(turn.created_at, UTC):%Y-%m-%d}"
                    expected[{"owner": turn.owner, "day": day, "route": "supervisor"}[key]] += turn.usage[
                        "input_tokens"
                    ]
            found = await usage.totals(store.database, owners, [key], after, before, NOW)
            assert Counter({each[key]: each["input_tokens"] for each in found}) == expected
    await usage.add_up(store.database, NOW + 200 * DAY)
    (whole,) = await usage.totals(store.database, None, [], 0, NOW + 201 * DAY, NOW + 200 * DAY)
    assert (whole["turns"], whole["segments"], await count(store, "usage_log")) == (203, 406, 0)


async def test_a_turn_counts_once_however_often_its_end_is_written_and_outlives_its_deletion(store):
    turn = spent(7, "a", NOW)
    await store.turns.create(Write(turn))
    ended = replace(turn.entering("completed", NOW), holder=None)
    for write in (Write(turn), Write(ended), Write(replace(ended, agent_stopped=True)), Write(ended, delete=True)):
        await store.turns.change(turn.id, lambda _, write=write: write)
    (total,) = await usage.totals(store.database, ["a"], ["state"], 0, NOW + 1, NOW)
    assert (total["state"], total["turns"], total["input_tokens"]) == ("completed", 1, 7)
