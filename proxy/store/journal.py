"""SQLite's journal of deltas: one row for each flush, sorted into the turns' logs about once a second.

A row for each turn in each flush would rewrite a page of the index for each turn, twenty times a second.
"""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import Annotated

import orjson
import pydantic

from proxy.store import damage
from proxy.store.database import Batch

_MAX_AGE = 1.0
_MAX_BYTES = 2**20
_ROWS_A_STATEMENT = 50
_Number = Annotated[int, pydantic.Field(ge=0, lt=2**63)]
_CONTENTS = pydantic.TypeAdapter(list[tuple[str, _Number, _Number, _Number]])


class Journal:
    """Used on the connection's thread only."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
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
        self._connection.execute("INSERT INTO journal VALUES (?, ?)", (orjson.dumps(contents), frames))
        if not self._turn_ids:
            self._began_at = time.monotonic()
        self._turn_ids.update([turn_id for turn_id, _ in chunks])
        self._size += len(frames)

    def sort_if_due(self) -> None:
        if self._turn_ids and (self._size > _MAX_BYTES or time.monotonic() - self._began_at > _MAX_AGE):
            self.sort()

    def sort_if_it_has(self, turn_ids: Iterable[str]) -> None:
        if not self._turn_ids.isdisjoint(turn_ids):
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
        every = "SELECT rowid, CAST(contents AS BLOB), CAST(frames AS BLOB) FROM journal ORDER BY rowid"
        for rowid, contents, frames in self._connection.execute(every):
            start = 0
            for turn_id, first, last, size in self._pieces(rowid, contents, frames):
                run = newest.get(turn_id)
                if run is None or run.last + 1 != first:
                    runs.append(run := _Run(turn_id, first))
                    newest[turn_id] = run
                run.last = last
                run.pieces.append(frames[start : (start := start + size)])
        # Many rows a statement: after each, this thread must wait for the event loop to let go of the GIL.
        for first in range(0, len(runs), _ROWS_A_STATEMENT):
            self._insert(runs[first : first + _ROWS_A_STATEMENT])
        self._connection.execute("DELETE FROM journal")

    def _pieces(self, rowid: int, contents: bytes, frames: bytes) -> list[tuple[str, int, int, int]]:
        """What a row holds. A damaged one is set aside, and holds nothing."""
        try:
            pieces = _CONTENTS.validate_json(contents)
            if sum([piece[3] for piece in pieces]) != len(frames):
                raise ValueError("its frames have another length than it lists")
        except ValueError as error:
            damage.log("journal", "", error)
            self._connection.execute(
                "INSERT INTO damaged SELECT '', 'journal', unix_now(), CAST(contents || frames AS BLOB) "
                "FROM journal WHERE rowid = ?",
                (rowid,),
            )
            return []
        return pieces

    def _insert(self, runs: Sequence["_Run"]) -> None:
        rows = ", ".join(["(?, ?, ?, ?)"] * len(runs))
        # Two runs that end at the same event overlap, and the longer holds both.
        self._connection.execute(
            f"INSERT INTO events (turn_id, first, last, frames) VALUES {rows} ON CONFLICT (turn_id, last) "
            "DO UPDATE SET first = excluded.first, frames = excluded.frames, size = NULL WHERE excluded.first < first",
            [value for run in runs for value in (run.turn_id, run.first, run.last, b"".join(run.pieces))],
        )


class _Run:
    """Frames of one turn with consecutive numbers."""

    __slots__ = ("first", "last", "pieces", "turn_id")

    def __init__(self, turn_id: str, first: int) -> None:
        self.turn_id = turn_id
        self.first = first
        self.last = first
        self.pieces: list[bytes] = []
