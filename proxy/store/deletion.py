"""Deletes turns and conversations. Each is gone at once, and its many rows follow in slices."""

import contextlib

from proxy.store import approvals, outbox
from proxy.store.database import Database, DataRefusedError, Session, StoreUnavailableError
from proxy.store.paging import SLICE_BYTES, how_many_fit
from proxy.turn.model.record import Turn

_TURNS_A_SLICE = 100
_ROWS_A_SLICE = 2000
# Texts go last, so that a reader who misses one finds that the row which named it is gone too.
_OF_EVENTS = (("events", "length(frames)", ""), ("texts", "length(text)", "AND lasting = 0"))
_OF_TURNS = (
    _OF_EVENTS[0],
    ("entries", "coalesce(length(shown), 0) + coalesce(length(sent), 0)", ""),
    ("texts", "length(text)", ""),
)


async def delete_turns(session: Session, turn_ids: list[str]) -> None:
    """Call `purge` once this is committed."""
    await _delete_listed(session, "turns", turn_ids)
    await session.fetch("DELETE FROM labels WHERE turn_id = ANY($1)", turn_ids)
    await _queue(session, turn_ids, whole=True)


async def take_back(session: Session, turn: Turn) -> None:
    """Delete a turn that never ran. A request that it answered is open again."""
    await session.fetch("UPDATE turns SET answered_by = NULL WHERE id = $1 AND answered_by = $2", turn.answers, turn.id)
    await approvals.reopen(session, turn)
    await delete_turns(session, [turn.id])


async def delete_conversations(session: Session, ids: list[str]) -> list[str]:
    """Gives the ids to purge."""
    turns = await session.fetch("SELECT id FROM turns WHERE conversation_id = ANY($1)", ids)
    to_purge = [row[0] for row in turns] + ids
    await delete_turns(session, to_purge)
    await _delete_listed(session, "conversations", ids)
    return to_purge


async def delete_entries(session: Session, where: str, *args: object) -> None:
    """An item of a conversation that still exists leaves its place behind, for a list that is being paged."""
    listed = "item_id IS NOT NULL AND (SELECT 1 FROM conversations WHERE id = entries.conversation_id) = 1"
    places = f"SELECT 'entries', conversation_id, item_id, ord, NULL, unix_now(), NULL FROM entries WHERE {listed}"
    await session.fetch(f"INSERT INTO deleted {places} AND {where}", *args)
    await session.fetch(f"DELETE FROM entries WHERE {where}", *args)


async def expire_events(session: Session, turn_ids: list[str]) -> None:
    await session.fetch("UPDATE turns SET stage = 'expired' WHERE id = ANY($1)", turn_ids)
    await _queue(session, turn_ids, whole=False)


async def purge(database: Database, turn_ids: list[str] | None = None) -> None:
    """Delete the rows that these turns left behind, or that any did."""
    while await database.write(lambda session: _purge_slice(session, turn_ids)):
        pass


async def purge_or_leave(database: Database, turn_ids: list[str]) -> None:
    """The deletion itself is committed, so it has not failed. The next sweep takes what is left."""
    with contextlib.suppress(StoreUnavailableError, DataRefusedError):
        await purge(database, turn_ids)


async def _delete_listed(session: Session, table: str, ids: list[str]) -> None:
    """Each row leaves its place behind, for a list that is being paged."""
    rows = f"FROM {table} WHERE id = ANY($1)"
    updated_at = "updated_at" if table == "conversations" else "since"
    places = f"SELECT '{table}', owner, id, ord, created_at, unix_now(), {updated_at} {rows}"
    await session.fetch(f"INSERT INTO deleted {places}", ids)
    await session.fetch(f"DELETE {rows}", ids)


async def _queue(session: Session, turn_ids: list[str], whole: bool) -> None:
    sql = "INSERT INTO to_purge VALUES ($1, $2) ON CONFLICT (turn_id) DO UPDATE SET whole = excluded.whole"
    await session.insert_many(sql, [(turn_id, int(whole)) for turn_id in turn_ids])


async def _purge_slice(session: Session, only: list[str] | None) -> bool:
    """Whether there may be more to do."""
    condition, args = ("", []) if only is None else ("WHERE turn_id = ANY($1)", [only])
    sql = f"SELECT turn_id, whole FROM to_purge {condition} LIMIT {_TURNS_A_SLICE} FOR UPDATE SKIP LOCKED"
    if not (queued := await session.fetch(sql, *args)):
        return False
    whole = queued[0][1]
    turn_ids = [row[0] for row in queued if row[1] == whole]
    await session.complete_events(turn_ids)
    for table, size, which in _OF_TURNS if whole else _OF_EVENTS:
        source = f"FROM {table} WHERE turn_id = ANY($1) {which}"
        if not (sizes := await session.fetch(f"SELECT {size} {source} LIMIT {_ROWS_A_SLICE}", turn_ids)):
            continue
        count = how_many_fit([row[0] for row in sizes], SLICE_BYTES)
        where = f"ctid = ANY(ARRAY(SELECT ctid {source} LIMIT $2))"
        if table == "entries":
            await delete_entries(session, where, turn_ids, count)
        else:
            await session.fetch(f"DELETE FROM {table} WHERE {where}", turn_ids, count)
        if count < len(sizes) or count == _ROWS_A_SLICE:
            return True
    if whole:
        await outbox.forget_metadata(session, turn_ids)
    for table in ("presence", "to_purge"):
        await session.fetch(f"DELETE FROM {table} WHERE turn_id = ANY($1)", turn_ids)
    return len(turn_ids) < len(queued) or len(queued) == _TURNS_A_SLICE
