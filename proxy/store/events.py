"""Each turn's log, read by cursor."""

from dataclasses import dataclass

from proxy.protocol import sse
from proxy.store.database import Database, Row, Session

INSERT = "INSERT INTO events (turn_id, first, last, frames) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
_PAGE_ROWS = 1000
_PAGE_BYTES = 256 * 1024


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

    async def read(self, turn_id: str, cursor: int) -> LogPage:
        """Some of the frames above `cursor`; none only if there are none."""

        async def work(session: Session) -> LogPage:
            # The turn first: if it had ended by then, its log is whole.
            turn = await session.fetch("SELECT stage, next_sequence FROM turns WHERE id = $1", turn_id)
            if not turn:
                return LogPage(b"", cursor, None, False)
            await session.complete_events([turn_id])
            above = "FROM events WHERE turn_id = $1 AND last > $2"
            limit, size = cursor, 0
            sizes = f"SELECT last, length(frames) {above} ORDER BY last LIMIT {_PAGE_ROWS}"
            for last, length in await session.fetch(sizes, turn_id, cursor):
                if size < _PAGE_BYTES:
                    limit, size = last, size + length
            pieces, reached = [], cursor
            chunks = f"SELECT first, last, frames {above} AND last <= $3 ORDER BY last"
            for first, last, frames in await session.fetch(chunks, turn_id, cursor, limit) if size else ():
                # A chunk sent again after a lost acknowledgement overlaps the one before it.
                pieces.append(sse.skip_frames(frames, reached + 1 - first))
                reached = last
            stage, next_sequence = turn[0]
            at_end = stage in ("ended", "expired") and reached >= next_sequence - 1
            return LogPage(b"".join(pieces), reached, stage, at_end)

        return await self._database.read(work)

    async def heads(self, turn_ids: list[str]) -> dict[str, tuple[str, int]]:
        """The stage and the last sequence number of each of these turns that still exists."""
        last = "(SELECT max(last) FROM events WHERE turn_id = turns.id)"

        async def work(session: Session) -> list[Row]:
            await session.complete_events(turn_ids)
            return await session.fetch(f"SELECT id, stage, {last} FROM turns WHERE id = ANY($1)", turn_ids)

        return {row[0]: (row[1], row[2]) for row in await self._database.read(work)}
