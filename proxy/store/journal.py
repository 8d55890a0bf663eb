"""SQLite's journal of deltas: one row for each flush, sorted into the turns' logs about once a second.

A row for each turn in each flush would rewrite a page of the index for each turn, twenty times a second.
"""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import orjson

from proxy.store.codec import Codec, UnreadableError, decoding
from proxy.store.database import Batch

_MAX_AGE = 1.0
_MAX_BYTES = 2**20
_ROWS_A_STATEMENT = 50


class Journal:
    """Used on the connection's thread only."""

    def __init__(self, connection: sqlite3.Connection, codec: Codec) -> None:
        self._connection = connection
        self._codec = codec
        # Rows that cannot be read stay where they are.
        self.unreadable: list[int] = []
        # Every turn with frames in the journal, and perhaps others.
        self._turn_ids: set[str] = set()
        self._size = 0
        self._began_at = 0.0

    def add(self, batches: Sequence[Batch]) -> None:
        chunks = [(batch.turn_id, batch.chunk) for batch in batches if batch.chunk]
        if not chunks:
            return
        contents = [(turn_id, first, last, len(frames)) for turn_id, (first, last, frames) in chunks]
        frames = b"".join([chunk.frames for _, chunk in chunks])
        # The row's contents stand for its name, which it does not have yet.
        listed = orjson.dumps(contents)
        sealed = self._codec.seal("journal.frames", (listed.decode(),), frames)
        self._connection.execute("INSERT INTO journal VALUES (?, ?)", (listed, sealed))
        if not self._turn_ids:
            self._began_at = time.monotonic()
        self._turn_ids.update([turn_id for turn_id, _ in chunks])
        self._size += len(frames)

    def sort_if_due(self) -> None:
        if self._turn_ids and (self._size > _MAX_BYTES or time.monotonic() - self._began_at > _MAX_AGE):
            self.sort()

    def sort_if_it_has(self, turn_ids: Iterable[str] | None) -> None:
        if turn_ids is None or not self._turn_ids.isdisjoint(turn_ids):
            self.sort()

    def sort(self) -> None:
        connection = self._connection
        if connection.in_transaction:
            # The caller may yet roll back, so the turns stay noted.
            self._move()
            return
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            self._move()
        self._turn_ids.clear()
        self._size = 0

    def _move(self) -> None:
        runs: list[_Run] = []
        newest: dict[str, _Run] = {}
        readable = "FROM journal WHERE rowid NOT IN (SELECT value FROM json_each(?))"
        every = f"SELECT rowid, contents, frames {readable} ORDER BY rowid"
        for rowid, contents, value in self._connection.execute(every, (str(self.unreadable),)):
            try:
                with decoding("journal.frames", str(rowid)):
                    frames = self._codec.unseal("journal.frames", (contents.decode(),), value)
                    pieces = [(turn_id, first, last, size) for turn_id, first, last, size in orjson.loads(contents)]
            except UnreadableError:
                self.unreadable.append(rowid)
                continue
            start = 0
            for turn_id, first, last, size in pieces:
                run = newest.get(turn_id)
                if run is None or run.last + 1 != first:
                    runs.append(run := _Run(turn_id, first, last, []))
                    newest[turn_id] = run
                run.last = last
                run.pieces.append(frames[start : (start := start + size)])
        # Many rows a statement: after each, this thread must wait for the event loop to let go of the GIL.
        for first in range(0, len(runs), _ROWS_A_STATEMENT):
            self._insert(runs[first : first + _ROWS_A_STATEMENT])
        self._connection.execute(f"DELETE {readable}", (str(self.unreadable),))

    def _insert(self, runs: Sequence["_Run"]) -> None:
        rows = ", ".join(["(?, ?, ?, ?)"] * len(runs))
        values: list[object] = []
        for run in runs:
            frames = self._codec.seal("events.frames", (run.turn_id, run.last), b"".join(run.pieces))
            values += (run.turn_id, run.first, run.last, frames)
        # Two runs that end at the same event overlap, and the longer holds both.
        self._connection.execute(
            f"INSERT INTO events (turn_id, first, last, frames) VALUES {rows} ON CONFLICT (turn_id, last) "
            "DO UPDATE SET first = excluded.first, frames = excluded.frames, size = NULL WHERE excluded.first < first",
            values,
        )


@dataclass(slots=True)
class _Run:
    """Frames of one turn with consecutive numbers."""

    turn_id: str
    first: int
    last: int
    pieces: list[bytes]
