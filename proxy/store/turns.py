"""Turns, and the one way to change one: a rule, run under the turn's lock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proxy.protocol import jsonio
from proxy.protocol.items import Entry
from proxy.protocol.jsonio import Json
from proxy.store import conversations, entries, events, records
from proxy.store.database import Batch, Chunk, Database, Session
from proxy.store.paging import Page, PageQuery, fetch_page, owned_by
from proxy.store.records import Stored
from proxy.turn.errors import RequestError
from proxy.turn.record import Turn, turn_to_json

_CHANGING = ("id", "epoch", "holder", "stage", "nudged", "since", "next_sequence", "record")
_FIXED = ("owner", "conversation_id", "parent_id", "idempotency_key", "ephemeral", "digest", "request")
_INSERT = (
    f"INSERT INTO turns ({', '.join(_CHANGING + _FIXED)}) "
    f"VALUES ({', '.join(f'${n + 1}' for n in range(len(_CHANGING + _FIXED)))}) ON CONFLICT DO NOTHING RETURNING id"
)
_UPDATE = (
    f"UPDATE turns SET {', '.join(f'{name} = ${n}' for n, name in enumerate((*_CHANGING[1:], 'output'), 2))} "
    "WHERE id = $1"
)


@dataclass(frozen=True)
class Write:
    """What a rule wants committed. The chunk and entries end at the record's `next_sequence` and `entry_count`."""

    turn: Turn
    chunk: Chunk | None = None
    entries: Sequence[Entry] = ()
    output: Sequence[Json] | None = None
    delete: bool = False


class _KeyTakenError(Exception):
    pass


def not_found(turn_id: str) -> RequestError:
    return RequestError("response_not_found", f"No response has the id {turn_id}.")


class Turns:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, write: Write, conversation_revision: int | None = None) -> bool:
        """Store a new turn, unless its owner has one under the same idempotency key."""
        turn = write.turn
        fixed = (turn.owner, turn.conversation_id, turn.parent_id, turn.idempotency_key, int(not turn.request.store))

        async def work(session: Session) -> None:
            if turn.conversation_id:
                await conversations.lock_idle(session, turn.conversation_id, conversation_revision, turn.created_at)
            parent = "SELECT 1 FROM turns WHERE id = $1 FOR UPDATE"
            if turn.parent_id and not await session.fetch(parent, turn.parent_id):
                raise RequestError("previous_response_not_found", "The previous response was deleted.")
            if not await session.fetch(
                _INSERT, *_changing(turn), *fixed, turn.request.digest, jsonio.dumps(turn.request)
            ):
                raise _KeyTakenError
            await _append(session, write)

        try:
            await self._database.write(work)
        except _KeyTakenError:
            return False
        return True

    async def change(self, turn_id: str, rule: Callable[[Turn], Write | None]) -> Turn:
        """Commit what `rule` returns, if anything, and give the turn as it then stands."""

        async def work(session: Session) -> Turn:
            rows = await session.fetch("SELECT record, request FROM turns WHERE id = $1 FOR UPDATE", turn_id)
            if not rows:
                raise not_found(turn_id)
            before = records.turn_of(rows[0])
            write = rule(before)
            if write is None:
                return before
            turn = write.turn
            if write.delete:
                await records.delete_turns(session, [turn_id])
            else:
                output = None if write.output is None else jsonio.dumps(write.output)
                await session.fetch(_UPDATE, *_changing(turn), output)
                await _append(session, write)
            is_routine = (turn.holder and turn.holder == before.holder) or (turn.ended and not turn.stop)
            if turn.nudged or not is_routine:
                await session.notify(turn_id)
            return turn

        return await self._database.write(work)

    async def get(self, turn_id: str) -> Stored | None:
        rows = await self._database.fetch(f"SELECT {records.COLUMNS} FROM turns WHERE id = $1", turn_id)
        return records.stored_of(rows[0]) if rows else None

    async def with_key(self, owner: str, key: str) -> Stored | None:
        sql = f"SELECT {records.COLUMNS} FROM turns WHERE owner = $1 AND idempotency_key = $2"
        rows = await self._database.fetch(sql, owner, key)
        return records.stored_of(rows[0]) if rows else None

    async def running_with_digest(self, owner: str, digest: str) -> list[str]:
        sql = "SELECT id FROM turns WHERE stage = 'held' AND digest = $1 AND owner || '' = $2"
        # The `||` keeps the planner off the owner's index, which lists ended turns too.
        return [row[0] for row in await self._database.fetch(sql, digest, owner)]

    async def page(self, owners: list[str] | None, query: PageQuery) -> Page[Stored]:
        condition, args = owned_by(owners)
        condition += f" AND (ephemeral = 0 OR NOT {records.FINISHED})"
        page = await self._database.read(
            lambda session: fetch_page(session, query, records.COLUMNS, f"turns WHERE {condition}", "id", *args)
        )
        return Page([records.stored_of(row) for row in page.data], page.has_more)


def _changing(turn: Turn) -> tuple[object, ...]:
    stage, record = records.stage_of(turn), jsonio.dumps(turn_to_json(turn))
    return turn.id, turn.epoch, turn.holder, stage, int(turn.nudged), turn.since, turn.next_sequence, record


async def _append(session: Session, write: Write) -> None:
    turn = write.turn
    if write.chunk:
        await session.fetch(events.INSERT, turn.id, *write.chunk)
    batch = Batch(turn.id, turn.epoch, None, turn.transcript_id, turn.entry_count - len(write.entries), write.entries)
    await session.insert_many(entries.INSERT, entries.rows_of(batch))
