"""Each turn's log, read by cursor."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.protocol.wire import sse
from proxy.store import packing, texts
from proxy.store.codec import UnreadableError, decoding
from proxy.store.database import Database, JustDeletedError, Row, Session
from proxy.store.paging import how_many_fit
from proxy.store.sharing import LARGE_BYTES, Shared

_PAGE_ROWS = 1000
_PAGE_BYTES = 512 * 1024


@dataclass(frozen=True)
class LogPage:
    frames: bytes
    cursor: int
    # The turn's stage, or None if it is gone.
    stage: str | None
    at_end: bool


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._large: Shared[LogPage] = Shared()

    async def read(self, turn_id: str, cursor: int) -> LogPage:
        """Some of the frames above `cursor`; none only if there are none."""
        try:
            return await self._read(turn_id, cursor)
        except (UnreadableError, JustDeletedError):
            # The events may have expired, or been deleted, between the reading of their rows and of their texts.
            return await self._read(turn_id, cursor)

    async def _read(self, turn_id: str, cursor: int) -> LogPage:
        async def work(session: Session) -> tuple[list[Row], list[Row]]:
            # The turn first: if it had ended by then, its log is whole.
            turn = await session.fetch("SELECT stage, next_sequence FROM turns WHERE id = $1", turn_id)
            if not turn or turn[0][0] == "expired":
                return turn, []
            await session.complete_events([turn_id])
            above = "FROM events WHERE turn_id = $1 AND last > $2"
            sql = f"SELECT last, coalesce(size, length(frames)) {above} ORDER BY last LIMIT {_PAGE_ROWS}"
            if not (sizes := await session.fetch(sql, turn_id, cursor)):
                return turn, []
            limit = sizes[how_many_fit([row[1] for row in sizes], _PAGE_BYTES) - 1][0]
            sql = f"SELECT first, last, frames, size {above} AND last <= $3 ORDER BY last"
            return turn, await session.fetch(sql, turn_id, cursor, limit)

        turn, rows = await self._database.read(work)
        if not turn:
            return LogPage(b"", cursor, None, False)
        # A large row is alone on its page.
        if rows and (rows[0][3] or 0) > LARGE_BYTES:
            key = (turn_id, cursor, *turn[0])
            return await self._large.get(key, lambda: self._page_of(turn_id, cursor, turn[0], rows))
        return await self._page_of(turn_id, cursor, turn[0], rows)

    async def heads(self, turn_ids: list[str]) -> dict[str, tuple[str, int]]:
        """The stage and the last sequence number of each of these turns that still exists."""
        last = "(SELECT max(last) FROM events WHERE turn_id = turns.id)"

        async def work(session: Session) -> list[Row]:
            await session.complete_events(turn_ids)
            return await session.fetch(f"SELECT id, stage, {last} FROM turns WHERE id = ANY($1)", turn_ids)

        return {row[0]: (row[1], row[2]) for row in await self._database.read(work)}

    async def _page_of(self, turn_id: str, cursor: int, turn: Row, rows: Sequence[Row]) -> LogPage:
        with decoding("events.frames", turn_id):
            values = [self._database.codec.unseal("events.frames", (turn_id, row[1]), row[2]) for row in rows]
            chunks = await texts.filled(self._database, [(turn_id, await packing.inflated(each)) for each in values])
        pieces = []
        reached = cursor
        for (first, last, _, _), frames in zip(rows, chunks, strict=True):
            # A chunk sent again after a lost acknowledgement overlaps the one before it.
            pieces.append(sse.skip_frames(frames, reached + 1 - first))
            reached = last
        stage, next_sequence = turn
        return LogPage(b"".join(pieces), reached, stage, stage in ("ended", "expired") and reached >= next_sequence - 1)
