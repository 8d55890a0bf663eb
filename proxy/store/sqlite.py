"""SQLite, for one instance and those that it replaces: one connection, on one thread beside the event loop."""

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

from proxy.config.route import Route
from proxy.store import keys, migrations, packing
from proxy.store.cipher import Cipher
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
from proxy.store.locks import FileLock
from proxy.store.migrations.rewriting import Unsealed, rewrite
from proxy.store.room import SHARES_FOR_EVENTS, Room
from proxy.store.scrubbing import Scrubber, kept_open

_APPLICATION_ID = int.from_bytes(b"LTPX")
# It gives no row in the usual case: after each row, this thread must wait for the event loop to let go of the GIL.
_NOT_HELD = """
SELECT key FROM json_each(?)
WHERE NOT EXISTS (SELECT 1 FROM turns WHERE id || ' ' || epoch = +value AND holder IS NOT NULL)
"""
_OTHERS = "SELECT id FROM instances WHERE id <> ? AND renewed_at > 0"
_RENEW = "UPDATE instances SET renewed_at = unix_now() WHERE id = ? AND renewed_at > 0"
_RENEW_EVERY = 1
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
_JOURNAL_UP_TO = 64 * 1024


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

    async def complete_events(self, turn_ids: list[str] | None) -> None:
        self._journal.sort_if_it_has(turn_ids)

    async def require_room(self) -> None:
        self._room.require_for_new_work()


class Sqlite(Database):
    def __init__(self, url: str, replaces: bool) -> None:
        super().__init__()
        name = url.removeprefix("sqlite://").removeprefix("/")
        self._path = Path(name).expanduser().resolve() if name else None
        self.description = f"SQLite file {self._path}" if self._path else "SQLite in memory"
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._replaces = replaces
        # The one instance that takes new work has the first. Each has a second for as long as it lives.
        self._serving = FileLock(self._path, "lock")
        self._living = FileLock(self._path, self.instance_id)
        self._is_leaving = self._is_closed = False
        self._opened = contextlib.ExitStack()
        self._synchronous = ""
        self._scrubber: Scrubber | None = None
        self._renewed_at = 0.0

    async def open(self, routes: Sequence[Route], cipher: Cipher | None) -> None:
        try:
            await self._on_thread(self._connect)
            await migrations.once_alone(lambda: self._on_thread(self._take_lock), self.description)
            await self._on_thread(lambda: self._prepare(routes))
            await keys.unlock(self, cipher)
            await self._on_thread(self._join)
        except (OSError, sqlite3.Error) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise StoreSetupError(f"{self.description} cannot be opened: {reason}") from None

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            await self._on_thread(self._opened.close)
        self._thread.shutdown()

    async def read(self, work: Statements[T]) -> T:
        return await self._submit(work, None)

    async def _write(self, work: Statements[T]) -> T:
        # The mark before a send must survive a power cut, or a segment could run twice.
        return await self._submit(work, "FULL")

    async def write_at_length(self, work: Statements[T]) -> T:
        await self._on_thread(lambda: self._begin("FULL"))
        return await self._submit(work, None)

    async def rebuild(self) -> None:
        await self.fetch("VACUUM")

    async def _append(self, batches: Sequence[Batch]) -> Refusals:
        async def work(session: Session) -> Refusals:
            self._journal.sort_if_due()
            self._begin("NORMAL")
            claims = orjson.dumps([f"{batch.turn_id} {batch.epoch}" for batch in batches]).decode()
            lost = {row[0] for row in self._connection.execute(_NOT_HELD, (claims,))}
            held = [batch for number, batch in enumerate(batches) if number not in lost] if lost else batches
            # Only this process knows whose frames the journal has, so it is not used while another may read.
            is_alone = not self._connection.execute(_OTHERS, (self.instance_id,)).fetchall()
            small = []
            rows = packing.Rows(self.codec)
            for batch in held:
                if is_alone and batch.only_deltas and batch.chunk and len(batch.chunk.frames) <= _JOURNAL_UP_TO:
                    small.append(batch)
                else:
                    rows.add(batch)
            self._journal.add(small)
            await rows.insert(session)
            self._room.require_for_commit(SHARES_FOR_EVENTS)
            return {(batches[number].turn_id, batches[number].epoch): "lost" for number in lost}

        return await self._submit(work, None)

    async def listen(self, wake: Callable[[str], None]) -> None:
        """Other instances are polled. One that was replaced has let go of the lock by now."""
        await self._on_thread(lambda: self._is_leaving or self._serving.take())

    async def dead_instances(self) -> list[str]:
        others = await self.fetch("SELECT id FROM instances WHERE id <> $1", self.instance_id)
        return await self._on_thread(lambda: [row[0] for row in others if self._is_dead(row[0])]) if others else []

    async def make_way(self) -> None:
        self._is_leaving = True
        await self._on_thread(self._serving.release)

    async def scrub(self) -> None:
        await self._on_thread(self._scrub)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _connect(self) -> None:
        if self._path:
            if self._path.is_dir():
                raise StoreSetupError(f"{self.description} cannot be opened: it is a folder. Name a file in it.")
            if not self._path.exists():
                self._path.touch(0o600)
            self._file = self._opened.enter_context(kept_open(self._path))
        self._opened.callback(self._serving.release)
        self._opened.callback(self._living.release, delete=True)
        self._connection = sqlite3.connect(self._path or ":memory:", isolation_level=None, timeout=5)
        self._opened.callback(self._connection.close)

    def _take_lock(self) -> bool:
        """False while an instance of an older format lives."""
        is_free = self._serving.take()
        if 0 < self._connection.execute("PRAGMA user_version").fetchone()[0] < migrations.FORMAT:
            return is_free and all(self._is_dead(row[0]) for row in self._connection.execute(_OTHERS, ("",)).fetchall())
        if not (is_free or self._replaces):
            raise StoreSetupError(
                f"{self.description} is in use by another longtask-proxy. Stop that one, replace it with --replace, "
                "give this one another --store, or share a PostgreSQL store between them."
            )
        return True

    def _is_dead(self, instance_id: str) -> bool:
        lock = FileLock(self._path, instance_id)
        # If its file cannot be tried, its lease decides.
        with contextlib.suppress(OSError, sqlite3.Error):
            if instance_id.isidentifier() and lock.take():
                lock.release(delete=True)
                return True
        return False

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
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON")
        if self._path:
            self._scrubber = Scrubber(connection, self._file, self._opened)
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

    def _join(self) -> None:
        # Only now, because the temporary data of a migration or a rebuild grows with the store.
        self._connection.execute("PRAGMA temp_store = MEMORY")
        self._scrub()
        # The last connection checkpoints as it closes.
        self._opened.callback(self._scrub)
        self._living.take()
        # In this order, so that a predecessor adds nothing to the journal once it is sorted.
        key_ids = " ".join(self.codec.key_ids)
        self._connection.execute("INSERT INTO instances VALUES (?, unix_now(), ?)", (self.instance_id, key_ids))
        self._journal.sort()

    async def _submit(self, work: Statements[T], synchronous: str | None) -> T:
        try:
            return await self._on_thread(lambda: self._run(work, synchronous))
        except (sqlite3.DataError, sqlite3.IntegrityError) as error:
            raise WriteFailedError(f"SQLite: {error}") from error
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) not in _NO_ROOM:
                raise StoreUnavailableError(f"SQLite: {error}") from error
            await self._on_thread(self._scrub)
            raise WriteFailedError(f"SQLite: {error}") from error

    def _scrub(self) -> None:
        if self._scrubber:
            self._scrubber.scrub()
        with contextlib.suppress(sqlite3.Error):
            self._room.measure()
            self._room.count_anew()

    def _begin(self, synchronous: str) -> None:
        if self._scrubber:
            self._scrubber.checkpoint_if_due()
        if synchronous != self._synchronous:
            self._connection.execute(f"PRAGMA synchronous = {synchronous}")
            self._synchronous = synchronous
        self._connection.execute("BEGIN IMMEDIATE")
        # The lease's own renewal may wait behind many writes, and a successor must not take this instance for frozen.
        if time.monotonic() - self._renewed_at > _RENEW_EVERY:
            self._renewed_at = time.monotonic()
            self._connection.execute(_RENEW, (self.instance_id,))

    def _run(self, work: Statements[T], synchronous: str | None) -> T:
        with self._connection:
            if synchronous:
                self._begin(synchronous)
            # The session never suspends, so the first step runs the work to its end.
            try:
                work(self._session).send(None)
            except StopIteration as finished:
                if synchronous:
                    self._room.require_for_commit(None)
                result: T = finished.value
                return result
            raise RuntimeError("store work awaited something other than its session")
