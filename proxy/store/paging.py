"""Lists paged by cursor, as OpenAI's are."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, Literal

from proxy.store.database import Row, Session, T
from proxy.turn.model.errors import RequestError

# A page ends before the row that would take it past this. Its first row may be of any size.
PAGE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class PageQuery:
    limit: int = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None

    @property
    def onward(self) -> str:
        return ">" if self.order == "asc" else "<"


@dataclass(frozen=True)
class Page(Generic[T]):
    data: list[T]
    has_more: bool


async def place_of(session: Session, table: str, row_id: str, scopes: list[str] | None, live: Sequence[Row]) -> Row:
    """A cursor's `ord` and creation time: those of its `live` row, or else of a row that was deleted."""
    condition, args = ("", []) if scopes is None else ("AND scope = ANY($3)", [scopes])
    sql = f"SELECT ord, created_at FROM deleted WHERE list = $1 AND id = $2 {condition} ORDER BY ord DESC LIMIT 1"
    if rows := live or await session.fetch(sql, table, row_id, *args):
        return rows[0]
    raise RequestError("invalid_request", "`after` names nothing in this list.", "after")


async def owned_place(session: Session, table: str, row_id: str, owners: list[str] | None, created_at: str) -> Row:
    rows = await session.fetch(f"SELECT ord, {created_at}, owner FROM {table} WHERE id = $1", row_id)
    return await place_of(session, table, row_id, owners, [row for row in rows if owners is None or row[2] in owners])


async def next_ords(session: Session, query: PageQuery, after: Row | None, source: str, *args: Any) -> list[int]:
    """One more than a page. `source` is a table with an `ord` column, and a WHERE clause over `args`."""
    if after:
        source += f" AND ord {query.onward} ${len(args) + 1}"
        args = (*args, after[0])
    rows = await session.fetch(f"SELECT ord FROM {source} ORDER BY ord {query.order} LIMIT {query.limit + 1}", *args)
    return [row[0] for row in rows]


async def next_owned_ords(
    session: Session, query: PageQuery, after: Row | None, source: str, owners: list[str] | None
) -> list[int]:
    """None is everybody. Each owner is asked for alone, so that the index gives the order."""
    if owners is None:
        return await next_ords(session, query, after, source)
    each = [await next_ords(session, query, after, f"{source} AND owner = $1", owner) for owner in set(owners)]
    return sorted((number for ords in each for number in ords), reverse=query.order == "desc")[: query.limit + 1]


async def rows_at(session: Session, table: str, columns: str, ords: Sequence[int]) -> list[Row]:
    """In the order of `ords`, which is each row's last column. A row that is gone is left out."""
    if not ords:
        return []
    rows = await session.fetch(f"SELECT {columns}, ord FROM {table} WHERE ord = ANY($1)", list(ords))
    by_ord = {row[-1]: row for row in rows}
    return [by_ord[each] for each in ords if each in by_ord]


def how_many_fit(sizes: Sequence[int], room: int) -> int:
    return sum(1 for number, total in enumerate(accumulate(sizes)) if total <= room or not number)


async def page_at(
    session: Session, query: PageQuery, table: str, columns: str, size: str, ords: Sequence[int]
) -> Page[Row]:
    """The first of the rows at `ords`, as many as the limit and the bound on their `size` allow."""
    sizes = await rows_at(session, table, size, ords)
    count = min(query.limit, how_many_fit([row[0] for row in sizes], PAGE_BYTES))
    rows = await rows_at(session, table, columns, [row[1] for row in sizes[:count]])
    return Page(rows, len(sizes) > count or len(ords) > query.limit)
