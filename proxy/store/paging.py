"""Lists paged by cursor, as OpenAI's are."""

from dataclasses import dataclass
from typing import Any, Generic, Literal

from proxy.store.database import Row, Session, T
from proxy.turn.errors import RequestError


@dataclass(frozen=True)
class PageQuery:
    limit: int = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


@dataclass(frozen=True)
class Page(Generic[T]):
    data: list[T]
    has_more: bool


async def fetch_page(
    session: Session, query: PageQuery, columns: str, source: str, id_column: str, *args: Any
) -> Page[Row]:
    """`source` is a table with an `ord` column, and a WHERE clause over `args`."""
    next_arg = f"${len(args) + 1}"
    if query.after is not None:
        cursor = await session.fetch(f"SELECT ord FROM {source} AND {id_column} = {next_arg}", *args, query.after)
        if not cursor:
            raise RequestError("invalid_request", "`after` names nothing in this list.", "after")
        source += f" AND ord {'>' if query.order == 'asc' else '<'} {next_arg}"
        args = (*args, cursor[0][0])
    rows = await session.fetch(
        f"SELECT {columns} FROM {source} ORDER BY ord {query.order} LIMIT {query.limit + 1}", *args
    )
    return Page(rows[: query.limit], len(rows) > query.limit)


def owned_by(owners: list[str] | None) -> tuple[str, list[Any]]:
    """A condition and its arguments. None is everybody; one owner alone lets the index give the order."""
    if owners is None:
        return "1 = 1", []
    return ("owner = $1", [owners[0]]) if len(owners) == 1 else ("owner = ANY($1)", [owners])
