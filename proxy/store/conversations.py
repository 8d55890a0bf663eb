"""Conversations: an order of turns and added items, in which one turn runs at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from proxy.protocol.model.items import Entry, string_at
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import deletion, item_hashes, packing, paging, records
from proxy.store.codec import UnreadableError, decoding
from proxy.store.database import Batch, Database, Row, Session, update
from proxy.store.doubts import Doubts
from proxy.store.paging import Page, PageQuery
from proxy.store.records import Records
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import queue

_BEGUN = f"unbegun = 0 AND {records.LISTED}"
_LAST = f"FROM turns WHERE conversation_id = conversations.id AND {_BEGUN} ORDER BY ord DESC LIMIT 1"
LAST_TURN = f"(SELECT id {_LAST})"
_COLUMNS = f"id, owner, created_at, updated_at, revision, metadata, {LAST_TURN}"
_QUEUED = f"""
SELECT conversation_id, id FROM turns
WHERE conversation_id = ANY($1) AND NOT {records.FINISHED} AND unbegun > 0 ORDER BY ord
"""
_SIZE = f"length(metadata) + coalesce((SELECT {records.SIZE} {_LAST}), 0)"
_BUSY = f"SELECT conversation_id FROM turns WHERE NOT {records.FINISHED} AND conversation_id IS NOT NULL"
_WAITING = f"id IN ({_BUSY} AND state = 'waiting')"
_STALLED = f"id IN ({_BUSY} AND stalled = 1)"
_IN_STATE = {
    "idle": f"id NOT IN ({_BUSY})",
    "working": f"id IN ({_BUSY}) AND NOT {_WAITING} AND NOT {_STALLED}",
    "stalled": _STALLED,
    "waiting": _WAITING,
}
_TITLES_A_SLICE = 500


@dataclass(frozen=True)
class Conversation:
    id: str
    owner: str
    created_at: float
    updated_at: float
    # Rises with each turn and each change to the items, so a history that was read earlier is known to be stale.
    revision: int
    metadata: Json
    # The newest turn that began, and the ids of those that wait to, in order.
    last_turn: Turn | None = None
    queued: Sequence[str] = ()


class Search(NamedTuple):
    state: str | None = None
    # Words that the title has, in any case.
    title: str | None = None
    by: str = "created_at"


def not_found(conversation_id: str) -> RequestError:
    return RequestError("conversation_not_found", f"No conversation has the id {conversation_id}.", "conversation")


def busy() -> RequestError:
    return RequestError("conversation_busy", "Another turn is at work here. Wait for its end, steer it or stop it.")


async def lock_to_queue(session: Session, conversation_id: str, now: float) -> None:
    """Turns get their numbers under this lock, so a queue is in the order of their numbers."""
    await _lock(session, conversation_id, now)
    queue.require_room(len(await session.fetch(_QUEUED, [conversation_id])))


async def _lock(session: Session, conversation_id: str, now: float) -> int:
    """Gives the revision that it had."""
    later = "CASE WHEN updated_at < $2 THEN $2 ELSE updated_at END"
    sql = f"UPDATE conversations SET revision = revision + 1, updated_at = {later} WHERE id = $1 RETURNING revision"
    rows = await session.fetch(sql, conversation_id, now)
    if not rows:
        raise not_found(conversation_id)
    return int(rows[0][0]) - 1


async def lock_idle(session: Session, conversation_id: str, revision: int | None, now: float) -> None:
    """Take the conversation for one change, provided that no turn runs in it and it is still at `revision`."""
    found = await _lock(session, conversation_id, now)
    unfinished = f"SELECT 1 FROM turns WHERE conversation_id = $1 AND NOT {records.FINISHED}"
    if revision not in (None, found) or await session.fetch(unfinished, conversation_id):
        raise busy()


async def note_activity(session: Session, conversation_id: str, now: float) -> None:
    """The caller has a turn's lock, so it must not wait for this one. Whoever has that sets the time too."""
    free = "SELECT ctid FROM conversations WHERE id = $1 AND updated_at < $2 FOR UPDATE SKIP LOCKED"
    await session.fetch(
        f"UPDATE conversations SET updated_at = $2 WHERE ctid = ANY(ARRAY({free}))", conversation_id, now
    )


async def _add(session: Session, conversation_id: str, added: Sequence[Entry]) -> None:
    """Items that belong to no turn are filed under the conversation's own id."""
    last = await session.fetch("SELECT coalesce(max(position), -1) FROM entries WHERE turn_id = $1", conversation_id)
    rows = packing.Rows(session.codec)
    rows.add(Batch(conversation_id, 0, None, conversation_id, last[0][0] + 1, added))
    await rows.insert(session)


class Conversations:
    def __init__(self, database: Database, doubts: Doubts, turn_records: Records) -> None:
        self._database = database
        self._doubts = doubts
        self._records = turn_records

    async def create(self, new: Conversation, added: Sequence[Entry]) -> None:
        """Two requests may make one thread at once. Neither has items."""

        async def work(session: Session) -> None:
            await session.require_room()
            await session.fetch(
                "INSERT INTO conversations (id, owner, created_at, updated_at, revision, metadata) "
                "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
                *(new.id, new.owner, new.created_at, new.updated_at, new.revision, self._sealed(new.id, new.metadata)),
            )
            await _add(session, new.id, added)

        await self._database.write(work)

    async def get(self, conversation_id: str) -> Conversation | None:
        await self._doubts.settle_in(conversation_id)
        rows = await self._database.fetch(f"SELECT {_COLUMNS} FROM conversations WHERE id = $1", conversation_id)
        return (await self._conversations(rows))[0] if rows else None

    async def page(
        self, owners: list[str] | None, query: PageQuery, search: Search | None = None
    ) -> Page[Conversation]:
        search = search or Search()
        listing = paging.Listing("conversations", _IN_STATE[search.state] if search.state else "1 = 1", by=search.by)
        after = await paging.cursor_of(self._database, query, listing, owners)
        if search.title:
            ords = await self._titled(search.title, query, listing, owners, after)
        else:
            ords = [row[1] for row in await paging.rows_after(self._database, query, listing, owners, after)]
        page = await paging.page_at(self._database, query, "conversations", _COLUMNS, _SIZE, ords, owners)
        return Page(await self._conversations(page.data), page.has_more)

    async def set_metadata(self, conversation_id: str, metadata: Json) -> None:
        columns: dict[str, object] = {"metadata": self._sealed(conversation_id, metadata)}
        await self._database.write(lambda session: update(session, "conversations", "id", conversation_id, columns))

    async def change_items(
        self, conversation: Conversation, now: float, add: Sequence[Entry] = (), remove: Sequence[str] = ()
    ) -> None:
        async def work(session: Session) -> None:
            await lock_idle(session, conversation.id, conversation.revision, now)
            if remove:
                hashes = item_hashes.of_names(conversation.id, remove)
                await deletion.delete_entries(session, item_hashes.WITH_IDS, conversation.id, hashes, list(remove))
            if add:
                await session.require_room()
                await _add(session, conversation.id, add)

        await self._database.write(work)

    async def delete(self, conversation_id: str) -> None:
        async def work(session: Session) -> list[str]:
            # A deletion is no activity: the conversation keeps its place, for a list that is being paged.
            await lock_idle(session, conversation_id, None, now=0)
            return await deletion.delete_conversations(session, [conversation_id])

        await deletion.purge_or_leave(self._database, await self._database.write(work))

    async def _titled(
        self, title: str, query: PageQuery, listing: paging.Listing, owners: list[str] | None, after: Row
    ) -> list[int]:
        """Titles may be encrypted, so they are read in slices until a page is full."""
        words = title.casefold().split()
        each_slice = replace(query, limit=_TITLES_A_SLICE)
        found: list[int] = []
        while len(found) <= query.limit:
            rows = await paging.rows_after(self._database, each_slice, listing, owners, after, "id", "metadata")
            likely = self._likely_to_have(max(words, key=len, default=""), rows)
            titles = ((row[1], string_at(self._metadata_of(row[2], row[3]), "title").casefold()) for row in likely)
            found += [number for number, text in titles if all(word in text for word in words)]
            if len(rows) <= _TITLES_A_SLICE:
                break
            after = rows[-1][:2]
        return found[: query.limit + 1]

    def _likely_to_have(self, word: str, rows: list[Row]) -> Iterator[Row]:
        """JSON with no escape has each word as it was written, so most rows are ruled out unparsed."""
        unseal = self._database.codec.unseal
        for row in rows:
            try:
                text = unseal("conversations.metadata", (row[2],), row[3]).decode().casefold()
            except (ValueError, TypeError):
                continue
            if word in text or "\\" in text:
                yield row

    async def _conversations(self, rows: list[Row]) -> list[Conversation]:
        ids = [row[6] for row in rows if row[6]]
        found = await self._database.fetch(f"SELECT {records.COLUMNS} FROM turns WHERE id = ANY($1)", ids)
        last = {row[0]: self._records.turn_of(row)[0] for row in found}
        queued: dict[str, list[str]] = {row[0]: [] for row in rows}
        for conversation_id, turn_id in await self._database.fetch(_QUEUED, list(queued)):
            queued[conversation_id].append(turn_id)
        return [
            Conversation(
                row[0],
                row[1],
                row[2],
                row[3],
                row[4],
                self._metadata_of(row[0], row[5]),
                last.get(row[6]),
                queued[row[0]],
            )
            for row in rows
        ]

    def _sealed(self, conversation_id: str, metadata: Json) -> bytes:
        return self._database.codec.seal("conversations.metadata", (conversation_id,), jsonio.dumps(metadata))

    def _metadata_of(self, conversation_id: str, value: bytes) -> Json:
        """Metadata that cannot be read says so, and its conversation can still be listed, used and deleted."""
        try:
            with decoding("conversations.metadata", conversation_id):
                return {
                    **jsonio.loads(self._database.codec.unseal("conversations.metadata", (conversation_id,), value))
                }
        except UnreadableError as error:
            return {"longtask_error": error.message}
