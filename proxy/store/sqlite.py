"""SQLite, for one instance: one connection, on one thread beside the event loop."""

import asyncio
import contextlib
import functools
import json
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from proxy.config.settings import Route
from proxy.store import migrations, packing
from proxy.store.codec import Codec
from proxy.store.database import (
    Batch,
    Database,
    Refusals,
    Row,
    Session,
    Statements,
    StoreSetupError,
    StoreUnavailableError,
    T,
    WriteFailedError,
    storable,
)
from proxy.store.journal import Journal
from proxy.store.migrations.rewriting import Unsealed, rewrite
from proxy.store.room import SHARES_FOR_EVENTS, USED, Room

_APPLICATION_ID = int.from_bytes(b"LTPX")
# It gives no row in the usual case: after each row, this thread must wait for the event loop to let go of the GIL.
_NOT_HELD = """
SELECT key FROM json_each(?)
WHERE NOT EXISTS (SELECT 1 FROM turns WHERE id || ' ' || epoch = +value AND holder IS NOT NULL)
"""
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
_JOURNAL_UP_TO = 64 * 1024
# Nothing else runs during a rebuild, so it is rare, and a large store has none.
_REBUILD_EVERY = 30
_REBUILD_IS_DUE = f"""
SELECT 1 FROM deleted WHERE deleted_at >= ? AND NOT EXISTS (SELECT 1 FROM to_purge) AND ({USED}) <= {32 * 2**20} LIMIT 1
"""


@functools.lru_cache(maxsize=256)
def _respelled(sql: str) -> str:
    sql = re.sub(r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))", sql)
    sql = re.sub(r"ctid = ANY\(ARRAY\(SELECT ctid (.*)\)\)", r"rowid IN (SELECT rowid \1)", sql)
    sql = re.sub(r"unnest\((\$\d+)::text\[\]\) AS (\w+) \(value\)", r"json_each(\1) AS \2", sql)
    return re.sub(r" FOR UPDATE( SKIP LOCKED)?", "", sql).replace("$", "?")


@dataclass
class _Session(Session):
    _connection: sqlite3.Connection
    codec: Codec
    _journal: Journal
    _room: Room

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        values = [json.dumps(each) if isinstance(each, list) else each for each in storable(args)]
        return self._connection.execute(_respelled(sql), values).fetchall()

    async def insert_many(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            self._connection.executemany(_respelled(sql), rows)

    async def complete_events(self, turn_ids: list[str]) -> None:
        self._journal.sort_if_it_has(turn_ids)

    async def require_room(self) -> None:
        self._room.require_for_new_work()


class Sqlite(Database):
    shared = False

    def __init__(self, url: str) -> None:
        name = url.removeprefix("sqlite://").removeprefix("/")
        self._path = Path(name).expanduser().resolve() if name else None
        self.description = f"SQLite file {self._path}" if self._path else "SQLite in memory"
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._connections: list[sqlite3.Connection] = []
        self._synchronous = ""
        self._rebuilt_at = 0.0

    async def open(self, routes: Sequence[Route]) -> None:
        try:
            await self._on_thread(self._connect)
            await migrations.once_alone(lambda: self._on_thread(self._take_lock), self.description)
            await self._on_thread(lambda: self._prepare(routes))
        except (OSError, sqlite3.Error) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise StoreSetupError(f"{self.description} cannot be opened: {reason}") from None

    async def close(self) -> None:
        while self._connections:
            await self._on_thread(self._connections.pop().close)
        self._thread.shutdown()

    async def read(self, work: Statements[T]) -> T:
        return await self._submit(work, None)

    async def _write(self, work: Statements[T]) -> T:
        # The mark before a send must survive a power cut, or a segment could run twice.
        return await self._submit(work, "FULL")

    async def _append(self, batches: Sequence[Batch]) -> Refusals:
        async def work(session: Session) -> Refusals:
            self._journal.sort_if_due()
            self._begin("NORMAL")
            claims = orjson.dumps([f"{batch.turn_id} {batch.epoch}" for batch in batches]).decode()
            lost = {row[0] for row in self._connection.execute(_NOT_HELD, (claims,))}
            held = [batch for number, batch in enumerate(batches) if number not in lost] if lost else batches
            small = []
            rows = packing.Rows(self.codec)
            for batch in held:
                if batch.only_deltas and batch.chunk and len(batch.chunk.frames) <= _JOURNAL_UP_TO:
                    small.append(batch)
                else:
                    rows.add(batch)
            self._journal.add(small)
            await rows.insert(session)
            self._room.require_for_commit(SHARES_FOR_EVENTS)
            return {(batches[number].turn_id, batches[number].epoch): "lost" for number in lost}

        return await self._submit(work, None)

    async def listen(self, wake: Callable[[str], None]) -> None:
        """There is no other instance to hear from."""

    async def scrub(self) -> None:
        await self._on_thread(self._rebuild_if_due)
        await self._on_thread(self._empty_wal)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _connect(self) -> None:
        if self._path:
            if self._path.is_dir():
                raise StoreSetupError(f"{self.description} cannot be opened: it is a folder. Name a file in it.")
            self._path.touch(0o600)
            Path(f"{self._path}-lock").touch(0o600)
        self._connection = sqlite3.connect(self._path or ":memory:", isolation_level=None, timeout=5)
        self._lock = sqlite3.connect(f"{self._path}-lock" if self._path else ":memory:", timeout=0)
        self._connections += [self._lock, self._connection]

    def _take_lock(self) -> bool:
        """Lock a file beside the database, which itself stays open to backups. The lock dies with the process."""
        try:
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            if 0 < self._connection.execute("PRAGMA user_version").fetchone()[0] < migrations.FORMAT:
                return False
            raise StoreSetupError(
                f"{self.description} is in use by another longtask-proxy. "
                "Stop that one, give this one another --store, or share a PostgreSQL store between them."
            ) from None
        return True

    def _prepare(self, routes: Sequence[Route]) -> None:
        connection = self._connection
        version, application, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StoreSetupError(f"{self.description} belongs to another program. Give the proxy a file of its own.")
        script = migrations.script_after(version, "sqlite", self.description)
        if self._path:
            # SQLite gives the -wal and -shm files the mode of this one.
            self._path.chmod(0o600)
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON"
        )
        connection.create_function("unix_now", 0, time.time)
        self._journal = Journal(connection, self.codec)
        self._room = Room(connection, self._path)
        self._session = _Session(connection, self.codec, self._journal, self._room)
        if script:
            with connection:
                connection.executescript(f"BEGIN IMMEDIATE; {script}")
                Journal(connection, Unsealed()).sort()
                asyncio.run(rewrite(self._session, routes))
                connection.execute(f"PRAGMA user_version = {migrations.FORMAT}")
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        # Only now, because a migration's temporary data grows with the store.
        connection.execute("PRAGMA temp_store = MEMORY")
        self._empty_wal()
        self._journal.sort()

    async def _submit(self, work: Statements[T], synchronous: str | None) -> T:
        try:
            return await self._on_thread(lambda: self._run(work, synchronous))
        except (sqlite3.DataError, sqlite3.IntegrityError) as error:
            raise WriteFailedError(f"SQLite: {error}") from error
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) not in _NO_ROOM:
                raise StoreUnavailableError(f"SQLite: {error}") from error
            await self._on_thread(self._empty_wal)
            raise WriteFailedError(f"SQLite: {error}") from error

    def _rebuild_if_due(self) -> None:
        """SQLite overwrites a deleted row, but not the copy that it may have left when it moved that row earlier."""
        with contextlib.suppress(sqlite3.Error):
            is_rested = time.time() - self._rebuilt_at > _REBUILD_EVERY
            if is_rested and self._connection.execute(_REBUILD_IS_DUE, (self._rebuilt_at,)).fetchall():
                self._rebuilt_at = time.time()
                self._connection.execute("VACUUM")
                # That may have given the journal's rows new numbers.
                self._journal.unreadable.clear()

    def _empty_wal(self) -> None:
        """The -wal file keeps old pages, with what was deleted from them, and the room that a failed write took."""
        # A backup that is reading the file is not waited for. The next call tries again.
        with contextlib.suppress(sqlite3.Error):
            self._connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
            self._room.measure()
        self._connection.execute("PRAGMA busy_timeout = 5000")

    def _begin(self, synchronous: str) -> None:
        if synchronous != self._synchronous:
            self._connection.execute(f"PRAGMA synchronous = {synchronous}")
            self._synchronous = synchronous
        self._connection.execute("BEGIN IMMEDIATE")

    def _run(self, work: Statements[T], synchronous: str | None) -> T:
        if synchronous:
            self._begin(synchronous)
        with self._connection:
            # The session never suspends, so the first step runs the work to its end.
            try:
                work(self._session).send(None)
            except StopIteration as finished:
                if synchronous:
                    self._room.require_for_commit(None)
                result: T = finished.value
                return result
            raise RuntimeError("store work awaited something other than its session")
