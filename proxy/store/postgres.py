"""PostgreSQL, for any number of instances."""

import asyncio
import contextlib
import shlex
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import asyncpg

from proxy.config import settings
from proxy.config.route import Route
from proxy.store import keys, migrations, packing
from proxy.store.cipher import Cipher
from proxy.store.codec import SEALED, Codec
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
from proxy.store.migrations.rewriting import rewrite
from proxy.store.postgres_url import UNVERIFIED, address_in

_POOL_SIZE = 8
_CONNECT_TIMEOUT = 5
_WORK_TIMEOUT = 15
# Short enough that a renewal lost on a dead connection is made again before the lease runs out.
_LEASE_TIMEOUT = 5
_PASSWORD_TIMEOUT = 30
# An instance lives until it gives its lease up, or has not renewed it for 10 s.
_ANY_INSTANCE_LIVES = "SELECT EXISTS (SELECT FROM instances WHERE renewed_at > unix_now() - 10)"
_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# How SQLSTATE begins for a bad value, a constraint, a full disk, no memory, a size limit and a trigger's refusal.
_PERHAPS_THE_DATA = ("22", "23", "53100", "53200", "54", "P0001")
_PACK_ON_THE_LOOP_UP_TO = 256 * 1024

# Each session has a shared lock on this number and its instance's name, which ends with the session.
_SIGN_OF_LIFE = int.from_bytes(b"LTPX")
_SIGNS_OF_LIFE = f"""
SELECT pg_backend_pid(), id, hashtext(id)::oid IN (
    SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = {_SIGN_OF_LIFE} AND objsubid = 2
) FROM instances
"""
# An instance that lost its connections tries again several times in this span.
_RECONNECTS_WITHIN = 1.2

# Set after connecting, because poolers drop or refuse what a start-up message asks for.
_SESSION_SETTINGS = {
    # Every check made after taking a lock must see what the lock's last owner committed.
    "default_transaction_isolation": "read committed",
    # An instance that freezes inside a transaction must not keep a turn from its successor.
    "idle_in_transaction_session_timeout": "3s",
    # The server would not notice that a waiter gave up, and such waiters would use up its connections.
    "lock_timeout": "3500ms",
    # Nor, for hours, that an instance's machine is gone.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "jit": "off",
}

# The idle timeout misses a session that froze in the middle of a statement, as between preparing and running it.
_END_FROZEN_SESSIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE (datname, usename, application_name) = (current_database(), session_user, current_setting('application_name'))
    AND backend_xid IS NOT NULL AND wait_event_type = 'Client' AND state_change < now() - interval '3 s'
"""

# One statement, so that a frozen instance is never left holding these locks. The row lock is the fence: a test
# of the epoch alone would let a write through during another's uncommitted Stop.
_APPEND = """
WITH batch AS (
    SELECT * FROM unnest($1::text[], $2::int[]) WITH ORDINALITY AS batch (id, epoch, number)
), locked AS MATERIALIZED (
    SELECT id, epoch FROM turns WHERE id = ANY($1) AND holder IS NOT NULL FOR SHARE SKIP LOCKED
), held AS MATERIALIZED (
    SELECT * FROM batch JOIN locked USING (id, epoch)
), new_events AS (
    INSERT INTO events (turn_id, first, last, frames, size)
    SELECT id, first, last, frames, size FROM held
    JOIN unnest($3::int[], $4::bigint[], $5::bigint[], $6::bytea[], $7::bigint[])
        AS chunk (number, first, last, frames, size) USING (number)
    ON CONFLICT DO NOTHING
), new_entries AS (
    INSERT INTO entries (turn_id, position, conversation_id, kind, item_id, shown, sent, id_hash, call_hash)
    SELECT id, position, conversation_id, kind, item_id, shown, sent, id_hash, call_hash FROM held
    JOIN unnest(
        $8::int[], $9::int[], $10::text[], $11::text[], $12::text[], $13::bytea[], $14::bytea[], $15::int[], $16::int[]
    ) AS entry (number, position, conversation_id, kind, item_id, shown, sent, id_hash, call_hash) USING (number)
    ORDER BY position
    ON CONFLICT DO NOTHING
), new_texts AS (
    INSERT INTO texts (turn_id, name, lasting, text)
    SELECT id, name, lasting, text FROM held
    JOIN unnest($17::int[], $18::text[], $19::int[], $20::bytea[]) AS piece (number, name, lasting, text) USING (number)
    ON CONFLICT (turn_id, name) DO UPDATE SET lasting = 1 WHERE excluded.lasting > texts.lasting
)
SELECT id, epoch, EXISTS (SELECT FROM turns WHERE id = batch.id AND epoch = batch.epoch AND holder IS NOT NULL)
FROM batch WHERE (id, epoch) NOT IN (SELECT id, epoch FROM held)
"""


@dataclass
class _Session(Session):
    _connection: Any
    _channel: str
    codec: Codec

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return cast(list[Row], await self._connection.fetch(sql, *storable(args)))

    async def insert_many(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            await self._connection.executemany(sql, rows)

    async def lock(self, name: str) -> None:
        # With a transaction id, a session that freezes here is among those that a waiter may end.
        sql = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0)), txid_current()"
        await self._connection.execute(sql, f"{self._channel} {name}")

    async def notify(self, turn_id: str) -> None:
        await self._connection.execute("SELECT pg_notify($1, $2)", self._channel, turn_id)


def _columns_of(batches: Sequence[Batch], codec: Codec) -> list[Sequence[Any]]:
    """The arguments of `_APPEND`. A row names its batch by number, in place of its turn."""
    events: list[Row] = []
    entries: list[Row] = []
    texts: list[Row] = []
    for number, batch in enumerate(batches, 1):
        rows = packing.Rows(codec)
        rows.add(batch)
        events += [(number, *row[1:]) for row in rows.events]
        entries += [(number, *row[1:]) for row in rows.entries]
        texts += [(number, *row[1:]) for row in rows.texts.values()]
    columns: list[Sequence[Any]] = [[batch.turn_id for batch in batches], [batch.epoch for batch in batches]]
    for table, width in ((events, 5), (entries, 9), (texts, 4)):
        columns += zip(*table, strict=True) if table else [()] * width
    return columns


async def _keep_session(connection: Any) -> None:
    """No work leaves session state behind, so the pool's reset would only cost a round trip."""


class _Password:
    """What `password_command` printed. One run serves every connection until the server refuses it."""

    def __init__(self, command: str | list[str]) -> None:
        self._command = command
        self._run: asyncio.Task[str] | None = None

    async def connect(self, options: dict[str, Any]) -> Any:
        if self._run and self._run.done():
            with contextlib.suppress(asyncpg.PostgresError):
                return await self._try(options)
        return await self._try(options)

    async def close(self) -> None:
        if self._run and self._run.cancel():
            await asyncio.wait([self._run])

    async def _try(self, options: dict[str, Any]) -> Any:
        if self._run is None or (self._run.done() and self._run.exception()):
            self._run = asyncio.create_task(self._ask())
        run = self._run
        try:
            # Shielded, so that a command slower than one caller's patience still serves the next.
            return await asyncpg.connect(password=await asyncio.shield(run), **options)
        except asyncpg.PostgresError:
            if self._run is run:
                self._run = None
            raise

    async def _ask(self) -> str:
        try:
            words = shlex.split(self._command) if isinstance(self._command, str) else self._command
            process = await asyncio.create_subprocess_exec(
                *words, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
            )
        except (OSError, ValueError) as error:
            raise OSError(f"password_command cannot be run: {getattr(error, 'strerror', error)}") from None
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _PASSWORD_TIMEOUT)
        except TimeoutError:
            raise OSError(f"password_command did not end within {_PASSWORD_TIMEOUT} s") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode != 0 or not output.strip():
            raise OSError(f"password_command gave no password (exit status {process.returncode})")
        return output.decode(errors="replace").strip()


class Postgres(Database):
    def __init__(self, config: settings.Store) -> None:
        super().__init__()
        self._schema = config.schema_name or "longtask"
        self.description = f"PostgreSQL {_place(config.url)}, schema {self._schema}"
        self._password = _Password(config.password_command) if config.password_command else None
        address = address_in(config.url)
        self._options: dict[str, Any] = {
            "dsn": address.dsn,
            "timeout": address.connect_timeout or _CONNECT_TIMEOUT,
            "server_settings": {"application_name": "longtask-proxy"},
        }
        session_settings = _SESSION_SETTINGS | address.settings | {"search_path": self._schema}
        self._set_up = "; ".join(f"SET {name} = '{value}'" for name, value in session_settings.items())
        self._set_up += f"; SELECT pg_advisory_lock_shared({_SIGN_OF_LIFE}, hashtext('{self.instance_id}'))"
        # The session that watches the other instances, and since when each that it has seen has had no session.
        self._watcher = 0
        self._missed_since: dict[str, float | None] = {}
        self._pool: asyncpg.Pool | None = None
        self._lease_pool: asyncpg.Pool | None = None
        self._listener: asyncpg.Connection | None = None

    async def open(self, routes: Sequence[Route], cipher: Cipher | None) -> None:
        try:
            # With a minimum size, the pool would log a traceback for each attempt to reconnect during an outage.
            self._pool, self._lease_pool = [
                await asyncpg.create_pool(min_size=0, max_size=size, connect=self._connect, reset=_keep_session)
                for size in (_POOL_SIZE, 1)
            ]
            await migrations.once_alone(lambda: self._migrate(routes), self.description)
            await keys.unlock(self, cipher)
        except ValueError:
            # The driver's message, and our description, may quote a piece of the password.
            raise StoreSetupError(
                "The store's url cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "and percent-encode any / ? or # in the user or the password."
            ) from None
        except (*_FAILURES, StoreUnavailableError) as error:
            raise StoreSetupError(f"{self.description} cannot be opened: {_reason(error)}") from None

    async def close(self) -> None:
        if self._listener:
            self._listener.terminate()
        pools = [pool for pool in (self._pool, self._lease_pool) if pool]
        with contextlib.suppress(*_FAILURES):
            await asyncio.wait_for(asyncio.gather(*(pool.close() for pool in pools)), 1)
        if self._password:
            await self._password.close()

    async def fetch_first(self, sql: str, *args: Any) -> list[Row]:
        async with _connection(self._lease_pool, _LEASE_TIMEOUT) as connection:
            return await _Session(connection, self._schema, self.codec).fetch(sql, *args)

    async def read(self, work: Statements[T]) -> T:
        async with _connection(self._pool) as connection:
            return await work(_Session(connection, self._schema, self.codec))

    async def write_at_length(self, work: Statements[T]) -> T:
        async with self._long_transaction() as connection:
            return await work(_Session(connection, self._schema, self.codec))

    async def rebuild(self) -> None:
        async with _connection(self._pool, None) as connection:
            await connection.execute("SET lock_timeout = 0")
            # The planner's statistics hold samples of the rows.
            await connection.execute(f"VACUUM FULL ANALYZE {', '.join(SEALED)}")
            await connection.execute(f"SET lock_timeout = '{_SESSION_SETTINGS['lock_timeout']}'")

    async def _write(self, work: Statements[T]) -> T:
        try:
            return await self._transact(work)
        except StoreUnavailableError as error:
            was_locked_out = isinstance(error.__cause__, asyncpg.LockNotAvailableError)
            if not (was_locked_out and await self.fetch(_END_FROZEN_SESSIONS)):
                raise
        return await self._transact(work)

    async def _transact(self, work: Statements[T]) -> T:
        async with _connection(self._pool) as connection:
            await connection.execute("BEGIN")
            try:
                result = await work(_Session(connection, self._schema, self.codec))
            except _FAILURES:
                raise
            except Exception:
                await connection.execute("ROLLBACK")
                raise
            await connection.execute("COMMIT")
            return result

    async def _append(self, batches: Sequence[Batch]) -> Refusals:
        if sum(len(batch.chunk.frames) for batch in batches if batch.chunk) > _PACK_ON_THE_LOOP_UP_TO:
            columns = await asyncio.to_thread(_columns_of, batches, self.codec)
        else:
            columns = _columns_of(batches, self.codec)
        return {(row[0], row[1]): "locked" if row[2] else "lost" for row in await self.fetch(_APPEND, *columns)}

    async def listen(self, wake: Callable[[str], None]) -> None:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                if self._listener is None or self._listener.is_closed():
                    self._listener = listener = await self._connect()
                    await listener.add_listener(self._schema, lambda *message: wake(str(message[-1])))
                else:
                    await self._listener.execute("SELECT 1")
        except _FAILURES as error:
            if self._listener:
                self._listener.terminate()
            raise StoreUnavailableError(f"PostgreSQL: {_reason(error)}") from error

    async def dead_instances(self) -> list[str]:
        """A restart or a cut ends every session, so only one that has seen an instance go may judge it."""
        rows = await self.fetch_first(_SIGNS_OF_LIFE)
        now = time.monotonic()
        seen = self._missed_since if rows and rows[0][0] == self._watcher else {}
        self._watcher = rows[0][0] if rows else 0
        self._missed_since = {
            name: None if lives else seen[name] or now for _, name, lives in rows if lives or name in seen
        }
        return [name for name, since in self._missed_since.items() if since and now - since >= _RECONNECTS_WITHIN]

    async def make_way(self) -> None:
        """Any number of instances take new work."""

    async def scrub(self) -> None:
        """The server's vacuum does that."""

    async def _connect(self, *_: Any, **__: Any) -> Any:
        options = self._options
        connection = await (self._password.connect(options) if self._password else asyncpg.connect(**options))
        try:
            await connection.execute(self._set_up, timeout=_CONNECT_TIMEOUT)
        except BaseException:
            connection.terminate()
            raise
        return connection

    @contextlib.asynccontextmanager
    async def _long_transaction(self) -> AsyncIterator[Any]:
        """It takes as long as the store is large."""
        async with _connection(self._pool, None) as connection, connection.transaction():
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            await connection.execute("SET LOCAL lock_timeout = 0")
            yield connection

    async def _migrate(self, routes: Sequence[Route]) -> bool:
        async with self._long_transaction() as connection:
            # Replicas that start together queue here, and all but the first find nothing to do.
            await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"longtask-proxy {self._schema}")
            if not await connection.fetchval("SELECT 1 FROM pg_namespace WHERE nspname = $1", self._schema):
                await connection.execute(f'CREATE SCHEMA "{self._schema}"')
            await connection.execute("CREATE TABLE IF NOT EXISTS longtask_migrations (version INTEGER PRIMARY KEY)")
            version = await connection.fetchval("SELECT coalesce(max(version), 0) FROM longtask_migrations")
            if script := migrations.script_after(version, "postgres", self.description):
                if version:
                    await connection.execute("LOCK TABLE instances")
                    if await connection.fetchval(_ANY_INSTANCE_LIVES):
                        return False
                await connection.execute(script)
                await rewrite(_Session(connection, self._schema, self.codec), routes)
                await connection.execute("INSERT INTO longtask_migrations VALUES ($1)", migrations.FORMAT)
            return True


@contextlib.asynccontextmanager
async def _connection(pool: asyncpg.Pool | None, timeout: float | None = _WORK_TIMEOUT) -> AsyncIterator[Any]:
    assert pool is not None
    try:
        async with asyncio.timeout(timeout), pool.acquire() as connection:
            try:
                yield connection
            except (*_FAILURES, asyncio.CancelledError):
                # A polite rollback would wait on a server that may never answer.
                with contextlib.suppress(asyncpg.InterfaceError):
                    connection.terminate()
                raise
    except _FAILURES as error:
        is_doubtful = (getattr(error, "sqlstate", None) or "").startswith(_PERHAPS_THE_DATA)
        raise (WriteFailedError if is_doubtful else StoreUnavailableError)(f"PostgreSQL: {_reason(error)}") from error


def _place(url: str) -> str:
    """Host and database, without a password from before the @ or from the query."""
    address = url.partition("://")[2].partition("?")[0]
    return address.rpartition("@")[2] or "as the PG* variables name it"


def _reason(error: BaseException) -> str:
    """Only the first line: those after it can quote the row that was refused."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server is not trusted: {error.verify_message.rstrip('.')}. {UNVERIFIED}"
    return str(error).partition("\n")[0] or type(error).__name__
