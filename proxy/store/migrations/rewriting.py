"""Rewrites the rows of formats 1 and 2, one turn at a time, so that no other code meets an old form."""

from typing import cast

from proxy.protocol.wire import jsonio
from proxy.store.database import Database, Reader, Session, Statements, T
from proxy.store.entries import Entries
from proxy.store.migrations.rules import RULES, OldTurn

_SLICE_ROWS = 500


class _Within(Reader):
    def __init__(self, session: Session) -> None:
        self._session = session

    async def read(self, work: Statements[T]) -> T:
        return await work(self._session)


async def rewrite(session: Session) -> None:
    entries = Entries(cast(Database, _Within(session)))
    reached = 0
    while rows := await session.fetch(
        f"SELECT ord FROM turns WHERE ord > $1 ORDER BY ord LIMIT {_SLICE_ROWS}", reached
    ):
        for (reached,) in rows:
            await _rewrite_turn(session, entries, reached)


async def _rewrite_turn(session: Session, entries: Entries, number: int) -> None:
    [(turn_id, record, request)] = await session.fetch("SELECT id, record, request FROM turns WHERE ord = $1", number)
    old = OldTurn(turn_id, jsonio.loads(record), jsonio.loads(request), entries)
    for rule in RULES:
        await rule(old)
    columns = old.columns | {"record": jsonio.dumps(old.record), "request": jsonio.dumps(old.request)}
    assignments = ", ".join(f"{name} = ${place}" for place, name in enumerate(columns, 2))
    await session.fetch(f"UPDATE turns SET {assignments} WHERE ord = $1", number, *columns.values())
