"""Locks on empty files beside an SQLite store, which itself stays open to backups. A lock dies with its process."""

import contextlib
import sqlite3
from pathlib import Path


class FileLock:
    """SQLite's own locking works on every system, and also between two holders in one process."""

    def __init__(self, store: Path | None, suffix: str) -> None:
        self._path = store and Path(f"{store}-{suffix}")
        self._connection: sqlite3.Connection | None = None

    def take(self) -> bool:
        """False if another has it."""
        if self._connection or not self._path:
            return True
        # Closing a file drops the process's locks on it, so one that exists is never opened here.
        with contextlib.suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(self._path, timeout=0)
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        self._connection = connection
        return True

    def release(self, delete: bool = False) -> None:
        if self._connection and self._path:
            self._connection.close()
            self._connection = None
            if delete:
                self._path.unlink(missing_ok=True)
