"""What lists filter turns by, in a narrow table of its own.

A trigger notes each turn that is added, moved or deleted, by a replica of any format. Its listing is then made from
its record, at the latest when a filtered list is asked for.
"""

import itertools
from dataclasses import dataclass
from typing import Any

from proxy.store import records
from proxy.store.database import Database, Row, Session, storable
from proxy.store.paging import PageQuery, how_many_fit, rows_at
from proxy.turn.model.states import STATES, UNFINISHED

_SLICE_ROWS = 250
_SLICE_BYTES = 2**20
_UPSERT = (
    "INSERT INTO listings VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (ord) DO UPDATE "
    "SET (created_at, owner, owner_name, route, state, code) = ($2, $3, $4, $5, $6, $7)"
)
_IS_LISTED = f"(SELECT {records.LISTED} FROM turns WHERE turns.ord = listings.ord)"


@dataclass(frozen=True)
class Filters:
    """A turn must match all that are set. Neither time includes itself."""

    state: str | None = None
    status: str | None = None
    route: str | None = None
    owner: str | None = None
    code: str | None = None
    created_after: float | None = None
    created_before: float | None = None

    @property
    def states(self) -> list[str | None]:
        """The states to ask for, where None is any."""
        if self.status is None:
            return [self.state]
        with_status = [each for each in STATES if self.status == ("in_progress" if each in UNFINISHED else each)]
        return [each for each in with_status if self.state in (None, each)]


async def catch_up(database: Database) -> None:
    """List every turn that changed before this call."""
    newest = (await database.fetch("SELECT max(number) FROM unlisted"))[0][0]
    while newest is not None and await database.write(lambda session: _list_some(session, newest)):
        pass


async def next_ords(
    session: Session, query: PageQuery, after: Row | None, owners: list[str] | None, filters: Filters
) -> list[int]:
    """One more than a page, by creation time. Each owner and state is asked for alone, so an index gives the order."""
    found: list[tuple[float, int]] = []
    each_owner: list[str | None] = [None] if owners is None else list(set(owners))
    for owner, state in itertools.product(each_owner, filters.states):
        tests = {
            "owner =": owner,
            "state =": state,
            "route =": filters.route,
            "owner_name =": filters.owner,
            "code =": filters.code,
            "created_at >": filters.created_after,
            "created_at <": filters.created_before,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        conditions = [f"{test} ${number}" for number, test in enumerate(given, 1)]
        args: list[Any] = list(given.values())
        if after:
            conditions.append(f"(created_at, ord) {query.onward} (${len(args) + 1}, ${len(args) + 2})")
            args += [after[1], after[0]]
        rows = await session.fetch(
            f"SELECT created_at, ord FROM listings WHERE {' AND '.join([*conditions, _IS_LISTED])} "
            f"ORDER BY created_at {query.order}, ord {query.order} LIMIT {query.limit + 1}",
            *args,
        )
        found += [(row[0], row[1]) for row in rows]
    return [number for _, number in sorted(found, reverse=query.order == "desc")[: query.limit + 1]]


async def _list_some(session: Session, newest: int) -> bool:
    """Whether there may be more to do."""
    # One at a time, or an older reading of a record could be written over a newer.
    await session.lock("listings")
    sql = f"SELECT number, ord FROM unlisted WHERE number <= $1 ORDER BY number LIMIT {_SLICE_ROWS}"
    noted = await session.fetch(sql, newest)
    ords = list(dict.fromkeys(row[1] for row in noted))
    sizes = await rows_at(session, "turns", "length(record) + length(request)", ords)
    count = how_many_fit([row[0] for row in sizes], _SLICE_BYTES)
    later = {row[1] for row in sizes[count:]}
    listings: list[Row] = []
    for row in await rows_at(session, "turns", records.COLUMNS, [row[1] for row in sizes[:count]]):
        try:
            turn = records.turn_of(row)
        except records.DamagedRecordError:
            if not (replaced := await records.replace_if_damaged(session, row[2])):
                continue
            turn = replaced
        names = storable([turn.owner, turn.shown_owner, turn.request.route])
        listings.append((row[-1], turn.created_at, *names, turn.state, turn.failure and turn.failure.code))
    await session.insert_many(_UPSERT, listings)
    if gone := set(ords).difference(row[1] for row in sizes):
        await session.fetch("DELETE FROM listings WHERE ord = ANY($1)", list(gone))
    done = [row[0] for row in noted if row[1] not in later]
    await session.fetch("DELETE FROM unlisted WHERE number = ANY($1)", done)
    return bool(later) or len(noted) == _SLICE_ROWS
