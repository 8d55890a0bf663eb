"""Takes back a new turn whose commit got no answer. Its caller was told of an error, so it must never run."""

import contextlib
from collections.abc import Awaitable, Callable

from proxy.store import deletion, records
from proxy.store.database import Database, DataRefusedError, Session
from proxy.store.records import Records
from proxy.turn.model.record import Turn

Insert = Callable[[Session], Awaitable[object]]


class Doubts:
    """Owns the turns that may or may not be in the store."""

    def __init__(self, database: Database, turn_records: Records) -> None:
        self._database = database
        self._records = turn_records
        self._turns: dict[str, tuple[Turn, Insert]] = {}

    def note(self, turn: Turn, insert: Insert) -> None:
        """`insert` adds the turn's row, unless it is there."""
        self._turns[turn.id] = turn, insert

    async def settle_all(self) -> None:
        for turn_id in list(self._turns):
            await self.settle(turn_id)

    async def settle_in(self, conversation_id: str) -> None:
        for turn, _ in list(self._turns.values()):
            if turn.conversation_id == conversation_id:
                await self.settle(turn.id)

    async def settle(self, turn_id: str) -> None:
        if turn_id not in self._turns:
            return
        new, insert = self._turns[turn_id]

        async def work(session: Session) -> None:
            # The first commit may still be under way. A second row of that id waits for its outcome.
            await insert(session)
            for row in await session.fetch(f"SELECT {records.COLUMNS} FROM turns WHERE id = $1 FOR UPDATE", turn_id):
                stored, _ = self._records.turn_of(row)
                # Otherwise another instance has given out its id, or is ending it as interrupted.
                if not stored.joined and stored.epoch == new.epoch:
                    await deletion.take_back(session, new)

        # A row that is refused now was refused then.
        with contextlib.suppress(DataRefusedError):
            await self._database.write(work)
        self._turns.pop(turn_id, None)
        await deletion.purge_or_leave(self._database, [turn_id])
