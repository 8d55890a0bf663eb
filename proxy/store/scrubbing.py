"""SQLite's checkpoints, which also wipe the copies of rows that `secure_delete` misses.

When SQLite evens out its pages, a row's old bytes can stay in a page's gap: the unused space between the list of its
cells and their content. No statement reaches that, so each page that a checkpoint writes has its gap zeroed here.
The layouts are those of https://sqlite.org/fileformat.html.
"""

import contextlib
import os
import sqlite3
import struct
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# The -wal file is checkpointed when it outgrows this, and SQLite then cuts it back.
_WAL_BYTES = 4 * 2**20
_WAL_HEADER = 32
_FRAME_HEADER = 24
# The first byte of a table's leaf. Only those have rows: an index holds ids and digests, but no text.
_LEAF = 13
# Its number of cells, and where their content begins.
_LEAF_HEADER = struct.Struct(">3xHHx")
_PAGES_A_READ = 256
_PAGES_A_SWEEP = 4096

_guard = threading.Lock()
_users: Counter[Path] = Counter()
_files: defaultdict[Path, list[BinaryIO]] = defaultdict(list)


@contextlib.contextmanager
def kept_open(path: Path) -> Iterator[BinaryIO]:
    """Closing a file drops all the process's locks on it. So enter this before connecting, and the last user closes."""
    with _guard:
        file = path.open("r+b", buffering=0)
        _files[path].append(file)
        _users[path] += 1
    try:
        yield file
    finally:
        with _guard:
            _users[path] -= 1
            if not _users[path]:
                for each in _files.pop(path):
                    each.close()


class Scrubber:
    """Used on the connection's thread only, between transactions. What it cannot do now, its next call does."""

    def __init__(self, connection: sqlite3.Connection, file: BinaryIO, opened: contextlib.ExitStack) -> None:
        self._connection = connection
        self._file = file
        # A connection cannot checkpoint while it keeps writers out, so a second one does that.
        self._gate = sqlite3.connect(file.name, isolation_level=None, timeout=0.25)
        opened.callback(self._gate.close)
        self._gate.executescript(
            "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0; PRAGMA synchronous = NORMAL"
        )
        connection.executescript(f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_WAL_BYTES}")
        # This is a read, so the -wal file is there after it.
        self._page_size: int = connection.execute("SELECT * FROM pragma_page_size").fetchone()[0]
        self._page_count = 0
        wal = Path(f"{file.name}-wal")
        self._wal = opened.enter_context(wal.open("rb", buffering=0))
        # Another program may have written the file, as a backup does. So it is gone through once, a slice at a time.
        self._unswept = range(1, self._pages_in_file() + 1)

    def checkpoint_if_due(self) -> None:
        with contextlib.suppress(sqlite3.Error, OSError):
            if os.fstat(self._wal.fileno()).st_size > _WAL_BYTES:
                self._checkpoint(range(0))

    def scrub(self) -> None:
        """Also empty the -wal file. It keeps old pages, and the room that a failed write took."""
        with contextlib.suppress(sqlite3.Error, OSError):
            if not self._checkpoint(self._unswept[:_PAGES_A_SWEEP]):
                return
            self._unswept = self._unswept[_PAGES_A_SWEEP:]
            # The first write after a checkpoint begins the -wal file anew. This one changes nothing, but cuts that
            # file short, and makes each connection forget the pages that it has cached, gaps and all.
            application_id = self._gate.execute("PRAGMA application_id").fetchone()[0]
            self._gate.execute(f"PRAGMA application_id = {application_id}")

    def _checkpoint(self, also: range) -> bool:
        """False if a reader, such as a backup, keeps some pages from the file. The -wal file then keeps them all."""
        with self._gate:
            self._gate.execute("BEGIN IMMEDIATE")
            is_busy, frames, copied = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if is_busy or copied < frames:
                return False
            # With nothing left to copy and no writer, nobody else changes the file.
            self._page_count = self._pages_in_file()
            for number in {*self._untidy_in_wal(frames), *self._untidy_in_file(also)}:
                self._wipe(number)
        return True

    def _untidy_in_wal(self, frames: int) -> Iterator[int]:
        size = _FRAME_HEADER + self._page_size
        self._wal.seek(_WAL_HEADER)
        for first in range(0, frames, _PAGES_A_READ):
            data = self._wal.read(min(_PAGES_A_READ, frames - first) * size)
            for at in range(0, len(data), size):
                if self._untidy_gap(data, at + _FRAME_HEADER):
                    yield int.from_bytes(data[at : at + 4])

    def _untidy_in_file(self, numbers: range) -> Iterator[int]:
        for first in numbers[::_PAGES_A_READ]:
            data = self._read(first, _PAGES_A_READ)
            for number, at in enumerate(range(0, len(data), self._page_size), first):
                if self._untidy_gap(data, at):
                    yield number

    def _wipe(self, number: int) -> None:
        """Only the page as it stands in the file says where its gap is."""
        if gap := self._untidy_gap(self._read(number, 1), 0):
            self._file.seek((number - 1) * self._page_size + gap.start)
            self._file.write(bytes(len(gap)))

    def _untidy_gap(self, data: bytes, at: int) -> range | None:
        """The gap of the page that begins there, if that is a leaf and its gap has anything but zeros."""
        if len(data) < at + self._page_size or data[at] != _LEAF:
            return None
        # A page of a long value, or of the free list, begins with a page's number. Under 832 GiB, none is so high.
        if int.from_bytes(data[at : at + 4]) <= self._page_count:
            return None
        cells, content = _LEAF_HEADER.unpack_from(data, at)
        gap = range(_LEAF_HEADER.size + 2 * cells, min(content or 65536, self._page_size))
        return gap if data[at + gap.start : at + gap.stop] != bytes(len(gap)) else None

    def _read(self, number: int, count: int) -> bytes:
        self._file.seek((number - 1) * self._page_size)
        return self._file.read(count * self._page_size)

    def _pages_in_file(self) -> int:
        return os.fstat(self._file.fileno()).st_size // self._page_size
