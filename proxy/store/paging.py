"""Lists paged by cursor, as OpenAI's are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from operator import itemgetter
from typing import Generic, Literal

from proxy.store.database import Reader, Row, T
from proxy.turn.model.errors import RequestError

# A page ends before the row that would take it past this. Its first row may be of any size.
PAGE_BYTES = 8 * 2**20
# As much as is read and parsed in one go.
SLICE_BYTES = 2**20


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


@dataclass(frozen=True)
class Listing:
    """The rows of a table that are `listed`, and pass one of the `alternatives`. A test of None is left out."""

    table: str
    listed: str = "1 = 1"
    alternatives: Sequence[dict[str, object]] = ({},)
    # The time that orders them.
    by: str = "created_at"
    # What is read in the table's place.
    source: str = ""


async def place_of(
    reader: Reader, table: str, row_id: str, scopes: list[str] | None, live: Sequence[Row], by: str = "created_at"
) -> Row:
    """A cursor's time and `ord`: those of its `live` row, or else of a row that was deleted."""
    condition, args = ("", []) if scopes is None else ("AND scope = ANY($3)", [scopes])
    sql = f"SELECT {by}, ord FROM deleted WHERE list = $1 AND id = $2 {condition} ORDER BY ord DESC LIMIT 1"
    if rows := live or await reader.fetch(sql, table, row_id, *args):
        return rows[0]
    raise RequestError("invalid_request", "`after` names nothing in this list.", "after")


async def cursor_of(reader: Reader, query: PageQuery, listing: Listing, owners: list[str] | None) -> Row:
    if query.after is None:
        return ()
    rows = await reader.fetch(f"SELECT {listing.by}, ord, owner FROM {listing.table} WHERE id = $1", query.after)
    live = [row for row in rows if owners is None or row[2] in owners]
    return (await place_of(reader, listing.table, query.after, owners, live, listing.by))[:2]


async def rows_after(
    reader: Reader, query: PageQuery, listing: Listing, owners: list[str] | None, after: Row, *columns: str
) -> list[Row]:
    """One more than a page, each as its time, its `ord` and the `columns`.

    Each owner and alternative is asked for alone, so that an index gives the order.
    """
    onward = [f"({listing.by}, ord) {query.onward} ($1, $2)"] if after else []
    found: list[Row] = []
    for owner, tests in product([None] if owners is None else set(owners), listing.alternatives):
        conditions, values = conditions_of({"owner = {}": owner, **tests}, len(after) + 1)
        found += await reader.fetch(
            f"SELECT {', '.join([listing.by, 'ord', *columns])} FROM {listing.source or listing.table} "
            f"WHERE {' AND '.join([listing.listed, *onward, *conditions])} "
            f"ORDER BY {listing.by} {query.order}, ord {query.order} LIMIT {query.limit + 1}",
            *(*after, *values),
        )
    return sorted(found, key=itemgetter(0, 1), reverse=query.order == "desc")[: query.limit + 1]


def conditions_of(tests: dict[str, object], first: int = 1) -> tuple[list[str], list[object]]:
    """Each test has `{}` where its value goes."""
    given = {test: value for test, value in tests.items() if value is not None}
    return [test.format(f"${number}") for number, test in enumerate(given, first)], list(given.values())


async def rows_at(reader: Reader, table: str, columns: str, ords: Sequence[int]) -> list[Row]:
    """In the order of `ords`, which is each row's last column. A row that is gone is left out."""
    if not ords:
        return []
    rows = await reader.fetch(f"SELECT {columns}, ord FROM {table} WHERE ord = ANY($1)", list(ords))
    by_ord = {row[-1]: row for row in rows}
    return [by_ord[each] for each in ords if each in by_ord]


def how_many_fit(sizes: Sequence[int], room: int) -> int:
    return sum(1 for number, total in enumerate(accumulate(sizes)) if total <= room or not number)


def slices(things: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Runs of things, each of which ends once it has `SLICE_BYTES`."""
    run: list[T] = []
    size = 0
    for each in things:
        run.append(each)
        if (size := size + size_of(each)) >= SLICE_BYTES:
            yield run
            run = []
            size = 0
    if run:
        yield run


async def page_at(
    reader: Reader, query: PageQuery, table: str, columns: str, size: str, ords: Sequence[int], owners: list[str] | None
) -> Page[Row]:
    """The first of the rows at `ords`, as many as the limit and the bound on their `size` allow."""
    sizes = await rows_at(reader, table, size, ords)
    count = min(query.limit, how_many_fit([row[0] for row in sizes], PAGE_BYTES))
    rows = await rows_at(reader, table, f"{columns}, owner", [row[1] for row in sizes[:count]])
    # SQLite gives the `ord` of a deleted row to the next one, whoever owns that.
    rows = [row for row in rows if owners is None or row[-2] in owners]
    return Page(rows, len(sizes) > count or len(ords) > query.limit)
