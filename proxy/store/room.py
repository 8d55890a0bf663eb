"""Keeps SQLite from filling its disk, because ending a turn, deleting one and starting up all need room."""

import contextlib
import shutil
import sqlite3
import sys
from pathlib import Path

from proxy.store.database import WriteFailedError
from proxy.turn.model.errors import RequestError

# Room is kept in shares. A share is a sixteenth of what the store could grow to, up to this.
_LARGEST_SHARE = 64 * 2**20
_SHARES_FOR_NEW_WORK = 4
SHARES_FOR_EVENTS = 2
# A change this small may use the last room. It ends a turn or deletes one, and no new turn follows it.
_SMALL_BYTES = 64 * 1024
_ANY_SIZE = 2**62
_USED = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class Room:
    """Used on the connection's thread only."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self._connection = connection
        self._path = path
        self._capacity = _ANY_SIZE
        self._used = self._in_use()

    def measure(self) -> None:
        """Others use the disk too, so call this often."""
        # A file that was moved or deleted still works, and keeps the last measure.
        with contextlib.suppress(FileNotFoundError):
            if self._path:
                own = sum(Path(f"{self._path}{suffix}").stat().st_size for suffix in ("", "-wal"))
                self._capacity = min(own + shutil.disk_usage(self._path).free, _largest_file())

    def count_anew(self) -> None:
        """What another instance has added is no growth of this one's next commit."""
        self._used = self._in_use()

    def require_for_new_work(self) -> None:
        self.measure()
        if not self._leaves(self._in_use(), _SHARES_FOR_NEW_WORK):
            message = "The store's disk is nearly full. Delete turns or conversations, or give it more room."
            raise RequestError("store_full", message)

    def require_for_commit(self, shares: int | None) -> None:
        """Deleting a value overwrites it through the -wal file, so none may be larger than the room that is kept."""
        used = self._in_use()
        growth = used - self._used
        if growth > (0 if shares else _SMALL_BYTES):
            # The last measure will do for the many small appends that are far from the limit.
            if growth > _SMALL_BYTES or not self._leaves(used, shares or 1):
                self.measure()
            if growth > self._capacity // 16 or not self._leaves(used, shares or 1):
                raise WriteFailedError("SQLite: too little room is left on the disk")
        self._used = used

    def _in_use(self) -> int:
        return int(self._connection.execute(_USED).fetchone()[0])

    def _leaves(self, used: int, shares: int) -> bool:
        return self._capacity - used >= shares * min(_LARGEST_SHARE, self._capacity // 16)


def _largest_file() -> int:
    if sys.platform == "win32":
        return _ANY_SIZE
    import resource

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return _ANY_SIZE if limit == resource.RLIM_INFINITY else limit
