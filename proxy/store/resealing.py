"""Passes over whole tables, a slice at a time: for a migration, and for a change of keys."""

from collections.abc import AsyncIterator, Sequence

from proxy.store import paging
from proxy.store.codec import KEYED, SEALED, Codec
from proxy.store.database import Reader, Row

_SLICE_ROWS = 500


async def slices_of(reader: Reader, table: str, key: Sequence[str], columns: Sequence[str]) -> AsyncIterator[list[Row]]:
    """Rows of the `key` and the `columns`, in the order of the key."""
    names = ", ".join(key)
    size = " + ".join(f"coalesce(length({each}), 0)" for each in columns)
    source = f"FROM {table} ORDER BY {names}"
    after: Row = ()
    while sizes := await reader.fetch(f"SELECT {size} {source} LIMIT {_SLICE_ROWS}", *after):
        count = paging.how_many_fit([row[0] for row in sizes], paging.SLICE_BYTES)
        if rows := await reader.fetch(f"SELECT {names}, {', '.join(columns)} {source} LIMIT {count}", *after):
            yield rows
            after = rows[-1][: len(key)]
            source = f"FROM {table} WHERE ({names}) > ({_places(1, len(key))}) ORDER BY {names}"


async def resealed(reader: Reader, table: str, old: Codec) -> AsyncIterator[tuple[str, list[Row]]]:
    """Statements, each with its rows, that take a table's values from the `old` codec to the reader's.

    They leave alone a value that somebody has changed since it was read.
    """
    key, columns = SEALED[table]
    for column in columns:
        where = f"({', '.join(key)}) = ({_places(3, len(key))}) AND {column} = $2"
        async for rows in slices_of(reader, table, key, [column]):
            changes: list[Row] = [
                (_resealed(table, column, row, value, old, reader.codec), value, *row)
                for *row, value in rows
                if isinstance(value, bytes) and not (old.cipher and old.cipher.is_under_first_key(value))
            ]
            if changes:
                yield f"UPDATE {table} SET {column} = $1 WHERE {where}", changes


def _resealed(table: str, column: str, row: Row, value: bytes, old: Codec, new: Codec) -> bytes:
    source = f"{table}.{column}"
    try:
        data = old.unseal(source, row, value)
    except ValueError:
        # It stays whole and unreadable, but what it has of a user's text is hidden like the rest.
        return new.seal(f"unreadable {source}", row, value)
    if not old.cipher:
        # A digest that names the row is about to be keyed.
        names = [f"{table}.{each}" for each in SEALED[table][0]]
        row = [new.keyed(part) if name in KEYED else part for name, part in zip(names, row, strict=True)]
    return new.seal(source, row, data)


def _places(first: int, count: int) -> str:
    return ", ".join(f"${number}" for number in range(first, first + count))
