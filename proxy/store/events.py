"""Each turn's log, read by cursor."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.protocol.wire import sse
from proxy.store import damage, packing, texts
from proxy.store.database import Database, Row, Session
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

        page = None
        while page is None:
            turn, rows = await self._database.read(work)
            if not turn:
                return LogPage(b"", cursor, None, False)
            load = functools.partial(self._page_of, turn_id, cursor, turn[0], rows)
            # A large row is alone on its page.
            is_large = bool(rows) and (rows[0][3] or 0) > LARGE_BYTES
            page = await (self._large.get((turn_id, cursor, *turn[0]), load) if is_large else load())
        return page

    async def heads(self, turn_ids: list[str]) -> dict[str, tuple[str, int]]:
        """The stage and the last sequence number of each of these turns that still exists."""
        last = "(SELECT max(last) FROM events WHERE turn_id = turns.id)"

        async def work(session: Session) -> list[Row]:
            await session.complete_events(turn_ids)
            return await session.fetch(f"SELECT id, stage, {last} FROM turns WHERE id = ANY($1)", turn_ids)

        return {row[0]: (row[1], row[2]) for row in await self._database.read(work)}

    async def _page_of(self, turn_id: str, cursor: int, turn: Row, rows: Sequence[Row]) -> LogPage | None:
        if (chunks := await self._unpacked(turn_id, rows)) is None:
            return None
        pieces = []
        reached = cursor
        for (first, last, _, _), frames in zip(rows, chunks, strict=True):
            # A chunk sent again after a lost acknowledgement overlaps the one before it.
            pieces.append(sse.skip_frames(frames, reached + 1 - first))
            reached = last
        stage, next_sequence = turn
        return LogPage(b"".join(pieces), reached, stage, stage in ("ended", "expired") and reached >= next_sequence - 1)

    async def _unpacked(self, turn_id: str, rows: Sequence[Row]) -> list[bytes] | None:
        """Each row's frames. None if one was damaged, and is now out of the way."""
        skeletons = []
        for _, last, value, _ in rows:
            try:
                skeletons.append((turn_id, await packing.inflated(value)))
                if not packing.is_packed(value):
                    _check_plain(value)
            except packing.DAMAGE as error:
                await self._set_aside(turn_id, last, error)
                return None
        chunks = []
        for row, frames in zip(rows, await texts.filled(self._database, skeletons), strict=True):
            if frames is None:
                await self._set_aside(turn_id, row[1], LookupError())
                return None
            chunks.append(frames)
        return chunks

    async def _set_aside(self, turn_id: str, last: int, error: Exception) -> None:
        async def work(session: Session) -> None:
            where = "turn_id = $1 AND last = $2"
            await damage.set_aside(session, turn_id, "events.frames", where, last, error)
            await session.fetch(f"DELETE FROM events WHERE {where}", turn_id, last)

        await self._database.write(work)


def _check_plain(frames: bytes) -> None:
    """A packed value has a checksum. A plain one has only its shape."""
    if not (frames.startswith(b"data: {") and frames.endswith(b"}\n\n")) or texts.MARK in frames:
        raise ValueError("it is no run of frames")
