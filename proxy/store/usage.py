"""What turns cost, by owner, route, day and state. The totals hold no text, and outlive the turns.

The transaction that ends a turn logs it, so it counts once. A chore adds the log to the totals, so that no two ends
wait for one row.
"""

import operator
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import product
from typing import Literal

from proxy.protocol.model.usage import tokens_in
from proxy.protocol.wire.jsonio import Json
from proxy.store.database import Database, Session
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn

Group = Literal["owner", "route", "day", "state"]
SUMS = ("turns", "segments", "steps", "seconds", "input_tokens", "output_tokens")
MAX_GROUPS = 50_000
# For this long a time counts to the second. An older one counts as the start of its day.
EXACT_FOR = 90 * 86400

_DAY = 86400
# With totals of these lengths, a year is about fifteen rows for each owner.
_SPANS = (64, 16, 4, 1)
_ALL_OWNERS = 0
_SLICE = 250
_KEYS = "start, owner, owner_name, route, state"
_COLUMNS = f"{_KEYS}, {', '.join(SUMS)}"
_SUMMED = ", ".join(f"sum({each})" for each in SUMS)
_ADD = (
    "INSERT INTO usage_totals VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) "
    f"ON CONFLICT (days, {_KEYS}) DO UPDATE SET "
) + ", ".join(f"{each} = usage_totals.{each} + excluded.{each}" for each in SUMS)
# SQLite's cast cuts a fraction off, and PostgreSQL's rounds it.
_START_OF_DAY = f"(CAST(start AS BIGINT) - CAST(CAST(start AS BIGINT) > start AS INTEGER)) / {_DAY} * {_DAY}"


async def log(session: Session, turn: Turn) -> None:
    steps = max(turn.steps, sum(each.get("steps") or 0 for each in turn.segment_log))
    tokens = (tokens_in(turn.usage, "input"), tokens_in(turn.usage, "output"))
    # An agent's count of steps may be any number.
    sums = map(float, (1, turn.segments, min(steps, 10**9), turn.ran_for, *tokens))
    await session.fetch(
        f"INSERT INTO usage_log ({_COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        *(turn.created_at, turn.owner, turn.shown_owner, turn.request.route, turn.state, *sums),
    )


async def add_up(database: Database, now: float) -> None:
    async def work(session: Session) -> bool:
        await session.lock("usage")
        due = f"SELECT ctid FROM usage_log WHERE is_added = 0 LIMIT {_SLICE}"
        rows = await session.fetch(
            f"UPDATE usage_log SET is_added = 1 WHERE ctid = ANY(ARRAY({due})) RETURNING {_COLUMNS}"
        )
        added: dict[tuple[object, ...], list[float]] = {}
        for (start, owner, name, route, state, *sums), days in product(rows, (*_SPANS, _ALL_OWNERS)):
            step = (days or 1) * _DAY
            key = (days, start // step * step, *((owner, name) if days else ("", "")), route, state)
            added[key] = list(map(operator.add, sums, added[key])) if key in added else sums
        await session.insert_many(_ADD, [(*key, *sums) for key, sums in added.items()])
        old = f"SELECT ctid FROM usage_log WHERE start < $1 AND is_added = 1 LIMIT {_SLICE}"
        await session.fetch(f"DELETE FROM usage_log WHERE ctid = ANY(ARRAY({old}))", now - EXACT_FOR - _DAY)
        return len(rows) == _SLICE

    has_more = bool(await database.fetch("SELECT 1 FROM usage_log WHERE is_added = 0 LIMIT 1"))
    while has_more:
        has_more = await database.write(work)


async def totals(
    database: Database, owners: list[str] | None, groups: Sequence[Group], after: float, before: float, now: float
) -> list[Json]:
    """Of the turns that began from `after` up to `before`, and have ended. `owners` of None is everybody."""
    after, before = (each if each > now - EXACT_FOR else each // _DAY * _DAY for each in (after, before))
    is_by_owner = owners is not None or "owner" in groups
    spans = {1: _ALL_OWNERS} if not is_by_owner else {each: each for each in ((1,) if "day" in groups else _SPANS)}
    whose = "" if owners is None else "AND owner = ANY($1)"
    # One statement, so that it sees each turn either in the log or in the totals.
    rows = " UNION ALL ".join(f"SELECT {_COLUMNS} FROM {each} {whose}" for each in _sources(after, before, spans))
    keys = [{"owner": "owner_name", "day": _START_OF_DAY}.get(each, each) for each in groups]
    order = f"GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}" if keys else ""
    sql = f"SELECT {', '.join([*keys, _SUMMED])} FROM ({rows}) AS found {order} LIMIT {MAX_GROUPS + 1}"
    found = await database.fetch(sql, *([] if owners is None else [owners]))
    if len(found) > MAX_GROUPS:
        message = f"There are more than the limit of {MAX_GROUPS:,} groups. Ask for a shorter time, or fewer keys."
        raise RequestError("invalid_request", message, "group_by")
    names = [*groups, *SUMS]
    return [{name: _shown(name, value) for name, value in zip(names, row, strict=True)} for row in found]


def _sources(after: float, before: float, spans: dict[int, int]) -> Iterator[str]:
    """Covers the time with the longest totals that fit, and what is left at its ends with the log."""
    left = [(after, before)]
    for length, days in spans.items():
        step = length * _DAY
        pieces = left
        left = []
        for low, high in pieces:
            first = -(-low // step) * step
            last = high // step * step
            if first < last:
                yield f"usage_totals WHERE days = {days} AND start >= {first} AND start < {last}"
                # The sum keeps the planner on the short index of what is not added yet.
                yield f"usage_log WHERE is_added = 0 AND start + 0 >= {first} AND start + 0 < {last}"
            left += [(low, first), (last, high)] if first < last else [(low, high)]
    yield from (f"usage_log WHERE start >= {low} AND start < {high}" for low, high in left)


def _shown(name: str, value: str | float | None) -> str | float:
    if isinstance(value, str):
        return value
    if name == "day":
        return datetime.fromtimestamp(value or 0, UTC).date().isoformat()
    return round(value or 0, 3) if name == "seconds" else round(value or 0)
