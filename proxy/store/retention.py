"""Deletes what has outlived its time. Nothing unfinished is touched, nor anything that a kept turn is built on."""

from collections.abc import Awaitable, Callable

from proxy.store import conversations, records
from proxy.store.database import Database, Session

_BATCH = 100
_HAS_CHILD = "EXISTS (SELECT 1 FROM turns AS child WHERE child.parent_id = turns.id)"
_OLD_TURN = f"turns WHERE {records.FINISHED} AND since < $1 AND conversation_id IS NULL AND NOT {_HAS_CHILD}"
_OLD_CONVERSATION = (
    "conversations WHERE updated_at < $1 AND NOT EXISTS (SELECT 1 FROM turns WHERE conversation_id = conversations.id "
    f"AND (NOT {records.FINISHED} OR since >= $1 OR {_HAS_CHILD}))"
)
_UNREAD = (
    f"turns WHERE ephemeral = 1 AND {records.FINISHED} AND since < $1 AND NOT EXISTS "
    "(SELECT 1 FROM presence WHERE turn_id = turns.id AND seen_at > unix_now() - $2)"
)
_FORGOTTEN_INSTANCE = (
    "DELETE FROM instances WHERE renewed_at < unix_now() - 60 "
    "AND NOT EXISTS (SELECT 1 FROM turns WHERE holder = instances.id)"
)
# A report of a reader can land just after its turn was deleted.
_STRAY_PRESENCE = "DELETE FROM presence WHERE NOT EXISTS (SELECT 1 FROM turns WHERE id = presence.turn_id)"


async def _expire_events(session: Session, turn_ids: list[str]) -> None:
    await session.fetch("UPDATE turns SET stage = 'expired' WHERE id = ANY($1)", turn_ids)
    await session.complete_events(turn_ids)
    await session.fetch("DELETE FROM events WHERE turn_id = ANY($1)", turn_ids)
    await session.fetch("DELETE FROM presence WHERE turn_id = ANY($1)", turn_ids)


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sweep(self, events_before: float, turns_before: float) -> None:
        await self._each("turns WHERE stage = 'ended' AND since < $1", _expire_events, events_before)
        await self._each(_OLD_TURN, records.delete_turns, turns_before)
        await self._each(_OLD_CONVERSATION, conversations.delete_conversations, turns_before)
        await self._database.fetch(_FORGOTTEN_INSTANCE)
        await self._database.fetch(_STRAY_PRESENCE)

    async def drop_unstored(self, ended_before: float, unseen_for: float) -> None:
        """Delete ended turns that were made with `store: false` and that nobody reads any more."""
        await self._each(_UNREAD, records.delete_turns, ended_before, unseen_for)

    async def _each(self, source: str, act: Callable[[Session, list[str]], Awaitable[None]], *args: object) -> None:
        """Act on the matching rows in small transactions, so that running turns are not held up."""
        select = f"SELECT id FROM {source} LIMIT {_BATCH}"

        async def work(session: Session) -> bool:
            locked = {row[0] for row in await session.fetch(f"{select} FOR UPDATE SKIP LOCKED", *args)}
            if source is _OLD_CONVERSATION:
                # `previous_response_id` locks the turn that it builds on, and not that turn's conversation.
                await session.fetch("SELECT 1 FROM turns WHERE conversation_id = ANY($1) FOR UPDATE", list(locked))
            # Look again under the locks: a turn may have been built on one of them in between.
            again = f"SELECT id FROM {source} AND id = ANY(${len(args) + 1})"
            ids = [row[0] for row in await session.fetch(again, *args, list(locked))]
            await act(session, ids)
            return bool(ids)

        while await self._database.fetch(select, *args):
            if not await self._database.write(work):
                break
