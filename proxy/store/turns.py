"""Turns, and the one way to change one: a rule, run under the turn's lock."""

import asyncio
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace

from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json
from proxy.store import (
    approvals,
    conversations,
    deletion,
    labels,
    limits,
    outbox,
    outputs,
    packing,
    paging,
    records,
    texts,
    usage,
)
from proxy.store.codec import UnreadableError
from proxy.store.database import Batch, Chunk, Database, JustDeletedError, Row, Session, StoreUnavailableError, update
from proxy.store.doubts import Doubts
from proxy.store.limits import OwnerLimits
from proxy.store.listings import Filters, listing_of
from proxy.store.outbox import Hook
from proxy.store.paging import Page, PageQuery
from proxy.store.records import Records, Stored
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn

# A turn without a stored output is shown from its events, which are larger than that would be.
_OUTPUT_SIZE = """coalesce(
    output_size, (SELECT coalesce(sum(coalesce(size, length(frames))), 0) FROM events WHERE turn_id = turns.id)
)"""
_BUILT_ON = f"""
SELECT {records.COLUMNS} FROM turns
WHERE id = coalesce($1, (SELECT {conversations.LAST_TURN} FROM conversations WHERE id = $2)) FOR UPDATE
"""
_ANSWER = "UPDATE turns SET answered_by = $1 WHERE id = $2 AND answered_by IS NULL RETURNING id"
SMALL_BYTES = 64 * 1024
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

    def __init__(self, database: Database, doubts: Doubts, turn_records: Records) -> None:
        self._database = database
        self._doubts = doubts
        self._records = turn_records
        self._outputs = outputs.Outputs(database)

    async def prepared(self, write: Write) -> Write:
        """Do ahead of its transaction, and beside the event loop, the work that grows with a write's size."""
        if write.rows or write.delete:
            return write
        stored = await texts.lasting_names(self._database, write.turn.id) if write.output else {}
        size = sum(stored.values()) + (len(write.chunk.frames) if write.chunk else 0)
        if size <= SMALL_BYTES and len(write.output or ()) + len(write.entries) <= _FEW_ITEMS:
            return replace(write, rows=self._rows_of(write, stored))
        return replace(write, rows=await asyncio.to_thread(self._rows_of, write, stored))

    async def create(
        self, write: Write, conversation_revision: int | None = None, owner_limits: OwnerLimits | None = None
    ) -> bool:
        """Store a new turn, unless another has its idempotency key or gave its answer. After an error it never runs."""
        write = await self.prepared(write)
        turn = write.turn
        allowed = owner_limits or OwnerLimits()
        columns = self._records.fixed(turn) | self._records.changing(turn) | self._recognition_of(write)
        places = ", ".join(f"${number}" for number, _ in enumerate(columns, 1))
        insert = f"INSERT INTO turns ({', '.join(columns)}) VALUES ({places}) ON CONFLICT DO NOTHING RETURNING id"
        reached_commit = False

        async def work(session: Session) -> None:
            nonlocal reached_commit
            await session.require_room()
            await limits.lock(session, turn.owner, allowed)
            if turn.conversation_id and turn.queued:
                await conversations.lock_to_queue(session, turn.conversation_id, turn.created_at)
            elif turn.conversation_id:
                await conversations.lock_idle(session, turn.conversation_id, conversation_revision, turn.created_at)
            if turn.parent_id or (turn.conversation_id and not turn.queued):
                await self._lock_turn_before(session, turn)
            if not await session.fetch(insert, *columns.values()):
                raise _KeyTakenError
            if turn.answers and not await session.fetch(_ANSWER, turn.id, turn.answers):
                raise _KeyTakenError
            await approvals.note_decided(session, turn, write.entries)
            await labels.add(session, turn)
            await limits.count_start(session, turn.owner, allowed)
            await self._rows_of(write).insert(session)
            await outbox.add(session, turn.id, write.hooks)
            reached_commit = True

        try:
            await self._database.write(work)
        except _KeyTakenError:
            return False
        except StoreUnavailableError:
            if reached_commit:
                self._doubts.note(turn, lambda session: session.fetch(insert, *columns.values()))
            raise
        return True

    async def change(self, turn_id: str, rule: Callable[[Turn], Write | None], known: Turn | None = None) -> Turn:
        """Commit what `rule` returns, if anything, and give the turn as it then stands.

        If the turn cannot be read, the rule gets its stand-in, and can only delete it.
        `known` is the turn as the caller last saw it, which spares parsing it again.
        """
        await self._doubts.settle(turn_id)

        async def work(session: Session) -> tuple[Turn, bool]:
            found = await session.fetch(f"SELECT {records.COLUMNS} FROM turns WHERE id = $1 FOR UPDATE", turn_id)
            if not found:
                raise not_found(turn_id)
            before, unreadable = self._records.turn_of(found[0], known)
            write = rule(before)
            if unreadable and not (write and write.delete):
                raise unreadable
            if write is None:
                return before, False
            turn = write.turn
            if write.delete:
                await (deletion.delete_turns(session, [turn_id]) if before.ended else deletion.take_back(session, turn))
            else:
                rows = self._rows_of(write)
                columns = self._records.changing(turn, before) | rows.output_columns | self._recognition_of(write)
                if before.queued and not turn.queued:
                    columns["request"] = self._records.fixed(turn)["request"]
                    await self._leave_queue(session, turn)
                    await approvals.note_decided(session, turn, write.entries)
                await update(session, "turns", "id", turn_id, columns)
                await rows.insert(session)
                await _note_change(session, before, turn)
            await outbox.add(session, turn_id, write.hooks)
            is_routine = (turn.holder and turn.holder == before.holder) or (turn.ended and not turn.stop)
            if turn.nudged or not is_routine:
                await session.notify(turn_id)
            return turn, write.delete

        turn, is_deleted = await self._database.write(work)
        if is_deleted:
            self._records.given_up.pop(turn_id, None)
            await deletion.purge_or_leave(self._database, [turn_id])
        return turn

    async def get(self, turn_id: str, output: bool = True) -> Stored | None:
        """Of a turn that cannot be read, this gives the stand-in, or raises if the output is asked for."""
        rows = await self._database.fetch(f"SELECT {_columns(output)} FROM turns WHERE id = $1", turn_id)
        return await self._stored_of(rows[0], output) if rows else None

    async def page(
        self, owners: list[str] | None, query: PageQuery, filters: Filters | None = None, output: bool = True
    ) -> Page[Stored]:
        """`owners` are those whose turns the caller may see, and None is everybody."""
        listing = await listing_of(self._database, filters or Filters(), owners)
        after = await paging.cursor_of(self._database, query, listing, owners)
        ords = [row[1] for row in await paging.rows_after(self._database, query, listing, owners, after)]
        size = f"{records.SIZE} + {_OUTPUT_SIZE}" if output else records.SIZE
        page = await paging.page_at(self._database, query, "turns", _columns(output), size, ords, owners)
        found = []
        for row in page.data:
            try:
                found.append(await self._stored_of(row, output))
            except UnreadableError as error:
                found.append(Stored(records.stand_in(row, error), False, []))
        return Page([each for each in found if each], page.has_more)

    async def _leave_queue(self, session: Session, turn: Turn) -> None:
        """Its opening takes the place of its input, and comes after all that its conversation has by now."""
        await session.fetch("DELETE FROM entries WHERE turn_id = $1", turn.id)
        if turn.answers and not await session.fetch(_ANSWER, turn.id, turn.answers):
            raise conversations.busy()

    async def _lock_turn_before(self, session: Session, turn: Turn) -> None:
        """Its record says what is still to be answered, and in which session, so nothing is built on a stand-in."""
        rows = await session.fetch(_BUILT_ON, turn.parent_id, turn.conversation_id)
        if turn.parent_id and not rows:
            raise RequestError("previous_response_not_found", "The previous response was deleted.")
        if rows and (unreadable := self._records.turn_of(rows[0])[1]):
            raise unreadable

    async def _stored_of(self, row: Row, output: bool) -> Stored | None:
        turn, unreadable = self._records.turn_of(row)
        if output and unreadable:
            raise unreadable
        try:
            items = await self._outputs.of(turn, row[10], row[11]) if output else None
        except JustDeletedError:
            return None
        return Stored(turn, row[1] == "expired", items)

    def _recognition_of(self, write: Write) -> dict[str, object]:
        return {"text_digest": self._database.codec.keyed(write.text_digest)} if write.text_digest else {}

    def _rows_of(self, write: Write, stored: Container[str] = ()) -> packing.Rows:
        if write.rows:
            return write.rows
        turn = write.turn
        rows = packing.Rows(self._database.codec, stored)
        first_position = turn.entry_count - len(write.entries)
        batch = Batch(turn.id, turn.epoch, write.chunk, turn.transcript_id, first_position, write.entries)
        rows.add(batch, write.output)
        return rows


async def _note_change(session: Session, before: Turn, turn: Turn) -> None:
    """Keep up what is derived from a turn: its labels, its cost, its requests and its conversation's last activity."""
    await labels.add(session, turn, labels.of_segments(turn) - labels.of_segments(before))
    if turn.ended and not before.ended:
        await usage.log(session, turn)
        await approvals.note_asked(session, turn)
    if turn.transcript_id and turn.since != before.since:
        await conversations.note_activity(session, turn.transcript_id, turn.since)


def _columns(output: bool) -> str:
    return f"{records.COLUMNS}, output, output_size" if output else records.COLUMNS
