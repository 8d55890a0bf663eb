"""Deletes what has outlived its time. Nothing unfinished is touched, nor anything that a kept turn is built on."""

from collections.abc import Awaitable, Callable

from proxy.store import deletion, records
from proxy.store.database import Database, Row, Session
from proxy.turn.rules.retries import START_RETRIED_WITHIN

CURSORS_LAST = 86400
_BATCH = 100
_SKIPPING = "FOR UPDATE SKIP LOCKED"
_HAS_CHILD = "(SELECT 1 FROM turns AS child WHERE child.parent_id = turns.id LIMIT 1) IS NOT NULL"
_OLD_TURN = f"{records.FINISHED} AND since < $1 AND conversation_id IS NULL AND NOT {_HAS_CHILD}"
_OLD_CONVERSATION = (
    "updated_at < $1 AND NOT EXISTS (SELECT 1 FROM turns WHERE conversation_id = conversations.id "
    f"AND (NOT {records.FINISHED} OR since >= $1 OR {_HAS_CHILD}))"
)
# Such a turn has a text digest only if it asks for approval in text, and then waits an hour for the answer.
_UNREAD = f"""
ephemeral = 1 AND {records.FINISHED} AND since < $1 AND NOT {records.AWAITED}
AND NOT EXISTS (SELECT 1 FROM presence WHERE turn_id = turns.id AND seen_at > unix_now() - $2)
AND (text_digest IS NULL OR answered_by IS NOT NULL OR since < unix_now() - 3600)
AND NOT EXISTS (SELECT 1 FROM turns AS child WHERE child.parent_id = turns.id AND child.ephemeral = 1)
"""
# A repeat of its request must not run the task again. A key counts for a day.
_NOTE_DROPPED = f"""
INSERT INTO dropped
SELECT coalesce(idempotency_key, digest), owner,
    since + CASE WHEN idempotency_key IS NULL THEN {START_RETRIED_WITHIN} ELSE 86400 END
FROM turns WHERE id = ANY($1) AND coalesce(idempotency_key, digest) <> ''
"""
_FORGOTTEN_INSTANCE = (
    "DELETE FROM instances WHERE renewed_at < unix_now() - 86400 "
    "AND NOT EXISTS (SELECT 1 FROM turns WHERE holder = instances.id)"
)
# A report of a reader can land just after its turn was deleted.
_STRAY_PRESENCE = "DELETE FROM presence WHERE NOT EXISTS (SELECT 1 FROM turns WHERE id = presence.turn_id)"

# Acts on rows by id, and gives the ids of others that may be due now.
Action = Callable[[Session, list[str]], Awaitable[list[str] | None]]


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sweep(self, events_before: float, turns_before: float) -> None:
        await self._each("turns", "stage = 'ended' AND since < $1", deletion.expire_events, events_before)
        # One stage at a time, so that the index gives the order.
        for stage in ("expired", "ended"):
            await self._each("turns", _OLD_TURN, _delete_turns, turns_before, among=f"stage = '{stage}'")
        await self._each("conversations", _OLD_CONVERSATION, _delete_conversations, turns_before)
        await self.scrub()
        await self._forget("deleted", f"deleted_at < unix_now() - {CURSORS_LAST}")
        await self._forget("approvals", "since < $1", turns_before)
        await self._forget("dropped", "until < unix_now()")
        await self._forget("starts", "started_at < unix_now() - 60")
        await self._database.fetch(_FORGOTTEN_INSTANCE)
        await self._database.fetch(_STRAY_PRESENCE)

    async def scrub(self) -> None:
        """Finish the deletions that were cut short, and clear the files of all that is deleted."""
        if await self._database.fetch("SELECT 1 FROM to_purge LIMIT 1"):
            await deletion.purge(self._database)
        await self._database.scrub()

    async def drop_unstored(self, ended_before: float, unseen_for: float) -> None:
        """Delete ended turns that were made with `store: false` and that nobody reads any more."""
        await self._each("turns", _UNREAD, _drop_turns, ended_before, unseen_for)

    async def _each(self, table: str, due: str, act: Action, *args: object, among: str = "1 = 1") -> None:
        """Act on the rows that are due, oldest first and in small transactions, so that no writer is held up."""
        age = "since" if table == "turns" else "updated_at"
        last_arg = f"${len(args) + 1}"
        # Going on from where the last look ended, no row that must stay is passed twice.
        look = f"SELECT id, {age} FROM {table} WHERE {among} AND {due} AND {age} >= {last_arg} ORDER BY {age}"
        # `IS TRUE` keeps the planner on the index of ids.
        again = f"SELECT id FROM {table} WHERE id = ANY({last_arg}) AND ({due}) IS TRUE"
        candidates: list[str] = []

        async def work(session: Session) -> tuple[list[str], list[str]]:
            done: list[str] = []
            ids = candidates
            while ids and len(done) < _BATCH:
                locked = _ids(await session.fetch(f"SELECT id FROM {table} WHERE id = ANY($1) {_SKIPPING}", ids))
                if table == "conversations":
                    # `previous_response_id` locks the turn that it builds on, and not that turn's conversation.
                    await session.fetch("SELECT 1 FROM turns WHERE conversation_id = ANY($1) FOR UPDATE", locked)
                # Look again under the locks: a turn may have been built on one of them in between.
                ids = _ids(await session.fetch(again, *args, locked))
                done += ids
                ids = await act(session, ids) or []
            return done, ids

        reached = float("-inf")
        while rows := await self._database.fetch(f"{look} LIMIT {_BATCH}", *args, reached):
            candidates = _ids(rows)
            reached = rows[-1][1]
            count = 0
            while candidates:
                done, candidates = await self._database.write(work)
                count += len(done)
                await deletion.purge(self._database)
            if not count:
                break

    async def _forget(self, table: str, condition: str, *args: object) -> None:
        some = f"ctid = ANY(ARRAY(SELECT ctid FROM {table} WHERE {condition} LIMIT 1000))"
        while await self._database.fetch(f"DELETE FROM {table} WHERE {some} RETURNING 1", *args):
            pass


async def _delete_turns(session: Session, turn_ids: list[str]) -> list[str]:
    """A chain goes from its newest turn back, each parent straight after its last child."""
    parents = await session.fetch("SELECT parent_id FROM turns WHERE id = ANY($1)", turn_ids)
    await deletion.delete_turns(session, turn_ids)
    return [row[0] for row in parents if row[0]]


async def _drop_turns(session: Session, turn_ids: list[str]) -> None:
    await session.fetch(_NOTE_DROPPED, turn_ids)
    await deletion.delete_turns(session, turn_ids)


async def _delete_conversations(session: Session, ids: list[str]) -> None:
    await deletion.delete_conversations(session, ids)


def _ids(rows: list[Row]) -> list[str]:
    return [row[0] for row in rows]
