"""Turns, and the one way to change one: a rule, run under the turn's lock."""

import asyncio
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace

from proxy.protocol.model.items import Entry
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import conversations, deletion, limits, listings, outbox, outputs, packing, paging, records, texts
from proxy.store.database import Batch, Chunk, Database, Row, Session, StoreUnavailableError
from proxy.store.doubts import Doubts
from proxy.store.limits import OwnerLimits
from proxy.store.listings import Filters
from proxy.store.outbox import Hook
from proxy.store.paging import Page, PageQuery
from proxy.store.records import Stored
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn

_FIXED = ("owner", "conversation_id", "parent_id", "idempotency_key", "ephemeral", "digest", "request", "text_digest")
_INSERT = (
    f"INSERT INTO turns ({', '.join(records.CHANGING + _FIXED)}) "
    f"VALUES ({', '.join(f'${n + 1}' for n in range(len(records.CHANGING + _FIXED)))}) "
    "ON CONFLICT DO NOTHING RETURNING id"
)
_UPDATE = (
    f"UPDATE turns SET {records.SET_CHANGING}, output = $9, output_size = $10, "
    "text_digest = coalesce($11, text_digest) WHERE id = $1"
)
_RECORD_SIZE = "length(record) + length(request)"
# A turn without a stored output is shown from its events, which are larger than that would be.
_OUTPUT_SIZE = """CASE
    WHEN length(output) IS NULL
        THEN (SELECT coalesce(sum(coalesce(size, length(frames))), 0) FROM events WHERE turn_id = turns.id)
    WHEN output_size > length(output) THEN output_size
    ELSE length(output)
END"""
_SMALL_BYTES = 64 * 1024
_FEW_ITEMS = 50


@dataclass(frozen=True)
class Write:
    """What a rule wants committed. The chunk and entries end at the record's `next_sequence` and `entry_count`."""

    turn: Turn
    chunk: Chunk | None = None
    entries: Sequence[Entry] = ()
    output: Sequence[Json] | None = None
    delete: bool = False
    hooks: Sequence[Hook] = ()
    # What the turn is recognised by, when a client sends its text back. It stays once it is set.
    text_digest: str | None = None
    # The chunk, entries and output as `Turns.prepared` made them ready.
    rows: packing.Rows | None = field(default=None, compare=False)


class _KeyTakenError(Exception):
    pass


def not_found(turn_id: str) -> RequestError:
    return RequestError("response_not_found", f"No response has the id {turn_id}.")


class Turns:
    """Owns the table of turns. A turn's output is read only for a caller who asks for it."""

    def __init__(self, database: Database, doubts: Doubts) -> None:
        self._database = database
        self._doubts = doubts
        self._outputs = outputs.Outputs(database)

    async def prepared(self, write: Write) -> Write:
        """Do ahead of its transaction, and beside the event loop, the work that grows with a write's size."""
        if write.rows or write.delete:
            return write
        stored = await texts.lasting_names(self._database, write.turn.id) if write.output else set()
        size = sum(map(texts.size_of, stored)) + (len(write.chunk.frames) if write.chunk else 0)
        if size <= _SMALL_BYTES and len(write.output or ()) + len(write.entries) <= _FEW_ITEMS:
            return replace(write, rows=self._rows_of(write, stored))
        return replace(write, rows=await asyncio.to_thread(self._rows_of, write, stored))

    async def create(
        self, write: Write, conversation_revision: int | None = None, owner_limits: OwnerLimits | None = None
    ) -> bool:
        """Store a new turn, unless its owner has one under the same idempotency key. After an error it never runs."""
        write, turn, allowed = await self.prepared(write), write.turn, owner_limits or OwnerLimits()
        fixed = (turn.owner, turn.conversation_id, turn.parent_id, turn.idempotency_key, int(not turn.request.store))
        values = (*records.changing(turn), *fixed, turn.request.digest, jsonio.dumps(turn.request), write.text_digest)
        reached_commit = False

        async def work(session: Session) -> None:
            nonlocal reached_commit
            await limits.lock(session, turn.owner, allowed)
            if turn.conversation_id:
                await conversations.lock_idle(session, turn.conversation_id, conversation_revision, turn.created_at)
            parent = "SELECT 1 FROM turns WHERE id = $1 FOR UPDATE"
            if turn.parent_id and not await session.fetch(parent, turn.parent_id):
                raise RequestError("previous_response_not_found", "The previous response was deleted.")
            if not await session.fetch(_INSERT, *values):
                raise _KeyTakenError
            await limits.count_start(session, turn.owner, allowed)
            await self._rows_of(write).insert(session)
            await outbox.add(session, write.hooks)
            reached_commit = True

        try:
            await self._database.write(work)
        except _KeyTakenError:
            return False
        except StoreUnavailableError:
            if reached_commit:
                self._doubts.note(turn, lambda session: session.fetch(_INSERT, *values))
            raise
        return True

    async def change(self, turn_id: str, rule: Callable[[Turn], Write | None]) -> Turn:
        """Commit what `rule` returns, if anything, and give the turn as it then stands."""
        await self._doubts.settle(turn_id)

        async def work(session: Session) -> tuple[Turn, bool]:
            found = await session.fetch(f"SELECT {records.COLUMNS} FROM turns WHERE id = $1 FOR UPDATE", turn_id)
            if not found:
                raise not_found(turn_id)
            before = records.turn_of(found[0])
            write = rule(before)
            if write is None:
                return before, False
            turn = write.turn
            if write.delete:
                await deletion.delete_turns(session, [turn_id])
            else:
                rows = self._rows_of(write)
                await session.fetch(_UPDATE, *records.changing(turn), rows.output, rows.output_size, write.text_digest)
                await rows.insert(session)
            await outbox.add(session, write.hooks)
            is_routine = (turn.holder and turn.holder == before.holder) or (turn.ended and not turn.stop)
            if turn.nudged or not is_routine:
                await session.notify(turn_id)
            return turn, write.delete

        try:
            turn, is_deleted = await self._database.write(work)
        except records.DamagedRecordError:
            await self._database.write(lambda session: records.replace_if_damaged(session, turn_id))
            turn, is_deleted = await self._database.write(work)
        if is_deleted:
            await deletion.purge_or_leave(self._database, [turn_id])
        return turn

    async def get(self, turn_id: str, output: bool = True) -> Stored | None:
        rows = await self._database.fetch(f"SELECT {_columns(output)} FROM turns WHERE id = $1", turn_id)
        return await self._stored_of(rows[0], output) if rows else None

    async def page(
        self, owners: list[str] | None, query: PageQuery, filters: Filters | None = None, output: bool = True
    ) -> Page[Stored]:
        """`owners` are those whose turns the caller may see, and None is everybody."""
        if filters == Filters():
            filters = None
        if filters:
            await listings.catch_up(self._database)

        async def work(session: Session) -> Page[Row]:
            after = None
            if query.after is not None:
                after = await paging.owned_place(session, "turns", query.after, owners, deletion.CREATED_AT)
            if filters:
                ords = await listings.next_ords(session, query, after, owners, filters)
            else:
                ords = await paging.next_owned_ords(session, query, after, f"turns WHERE {records.LISTED}", owners)
            size = f"{_RECORD_SIZE} + {_OUTPUT_SIZE}" if output else _RECORD_SIZE
            return await paging.page_at(session, query, "turns", _columns(output), size, ords)

        page = await self._database.read(work)
        return Page([stored for row in page.data if (stored := await self._stored_of(row, output))], page.has_more)

    async def update_listings(self) -> None:
        """Call often, so that a filtered page finds little left to do."""
        await listings.catch_up(self._database)

    async def _stored_of(self, row: Row, output: bool) -> Stored | None:
        if not (turn := await records.sound_turn_of(self._database, row)):
            return None
        items = await self._outputs.of(turn, row[4], row[5]) if output else None
        return Stored(turn, row[3] == "expired", items)

    def _rows_of(self, write: Write, stored: Container[str] = ()) -> packing.Rows:
        if write.rows:
            return write.rows
        turn = write.turn
        rows = packing.Rows(stored)
        first_position = turn.entry_count - len(write.entries)
        batch = Batch(turn.id, turn.epoch, write.chunk, turn.transcript_id, first_position, write.entries)
        rows.add(batch, self._database.may_pack, write.output)
        return rows


def _columns(output: bool) -> str:
    return f"{records.COLUMNS}, output, output_size" if output else records.COLUMNS
