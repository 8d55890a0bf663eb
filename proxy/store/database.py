"""What the store needs of a database. Queries are written once, in PostgreSQL's spelling."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from proxy.config.route import Route
from proxy.protocol.model.items import Entry
from proxy.store.cipher import Cipher
from proxy.store.codec import Codec

T = TypeVar("T")
Row = Sequence[Any]

# A store without room for this much is full, whoever filled it.
_PROBE_BYTES = 256 * 1024


class StoreUnavailableError(Exception):
    """The work may or may not have been committed."""


class WriteFailedError(StoreUnavailableError):
    """The database turned a write down, and the cause may be that write's data."""


class JustDeletedError(StoreUnavailableError):
    """Rows were deleted in the middle of a read. The next read finds them gone."""


class DataRefusedError(Exception):
    """The store works, but cannot take this data. Nothing was committed, and trying again would not help."""


class StoreSetupError(Exception):
    """The store cannot be opened, and the message says what to change."""


class Chunk(NamedTuple):
    """Frames with consecutive sequence numbers, as clients get them."""

    first: int
    last: int
    frames: bytes


@dataclass(slots=True)
class Batch:
    """What one turn's holder appends in one flush. Appending it twice does no harm."""

    turn_id: str
    epoch: int
    chunk: Chunk | None
    conversation_id: str | None = None
    first_position: int = 0
    entries: Sequence[Entry] = ()
    # Deltas repeat no text, so they are stored as they are.
    only_deltas: bool = False


# By turn and epoch. `locked`: another transaction has the turn, so try again. `lost`: it has another holder.
Refusals = dict[tuple[str, int], Literal["locked", "lost"]]


class Reader(Protocol):
    """The database, or one transaction in it."""

    codec: Codec

    async def fetch(self, sql: str, *args: Any) -> list[Row]: ...


class Session(Reader):
    """A database overrides the last four only if it needs them."""

    @abstractmethod
    async def insert_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    async def complete_events(self, turn_ids: list[str] | None) -> None:
        """Call before using these turns' rows in `events`, or all for None: appended frames may be elsewhere."""

    async def require_room(self) -> None:
        """Call before storing new work. Raises if that would leave too little room for the work under way."""

    async def lock(self, name: str) -> None:
        """Wait for other transactions that took this name, and keep it until this one ends."""

    async def notify(self, turn_id: str) -> None:
        """On commit, wake the other instances sooner than their poll would."""


Statements = Callable[[Session], Coroutine[Any, Any, T]]


class Database(ABC):
    """Owns the connections, and tells a store that is down from data that it cannot take."""

    description: str

    def __init__(self) -> None:
        # Other instances can tell by this name whether the process lives.
        self.instance_id = f"inst_{secrets.token_hex(16)}"
        self.codec = Codec()

    @abstractmethod
    async def open(self, routes: Sequence[Route], cipher: Cipher | None) -> None:
        """Migrates an older store, for which it needs the routes that its turns ran on, and unlocks it."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def read(self, work: Statements[T]) -> T:
        """Run statements that need no common transaction. `work` may await nothing but the session."""

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return await self.read(lambda session: session.fetch(sql, *args))

    async def write(self, work: Statements[T]) -> T:
        """Run one transaction. `work` may await nothing but the session, and may be run again."""
        return await self._judged(lambda: self._write(work))

    @abstractmethod
    async def write_at_length(self, work: Statements[T]) -> T:
        """As `write`, once, and with no bound on time or room. It is for starting up."""

    @abstractmethod
    async def rebuild(self) -> None:
        """Write the files anew, so that they hold nothing but today's rows. It takes as long as they are large."""

    async def append(self, batches: Sequence[Batch]) -> Refusals:
        """Commit every batch whose turn is still held at its epoch. If one's data is refused, none is committed."""
        return await self._judged(lambda: self._append(batches))

    @abstractmethod
    async def _write(self, work: Statements[T]) -> T: ...

    @abstractmethod
    async def _append(self, batches: Sequence[Batch]) -> Refusals: ...

    async def _judged(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """The data is to blame only if it fails between two writes of other data that succeed."""
        for _ in range(2):
            try:
                return await attempt()
            except WriteFailedError as error:
                reason = str(error)
            await self._write(_probe)
        raise DataRefusedError(reason)

    @abstractmethod
    async def listen(self, wake: Callable[[str], None]) -> None:
        """Have `wake` called with each turn that an instance notifies of. Calling again mends a broken listener."""

    @abstractmethod
    async def dead_instances(self) -> list[str]:
        """Those whose process is known to have ended. Call it several times a second."""

    @abstractmethod
    async def make_way(self) -> None:
        """This instance takes no new work, so a successor may open the store."""

    @abstractmethod
    async def scrub(self) -> None:
        """Remove what deleted values have left in the database's files."""

    async def fetch_first(self, sql: str, *args: Any) -> list[Row]:
        """As `fetch`, but where the database has a queue for connections, ahead of it."""
        return await self.fetch(sql, *args)


async def update(session: Session, table: str, key: str, value: object, columns: dict[str, object]) -> None:
    assignments = ", ".join(f"{name} = ${number}" for number, name in enumerate(columns, 2))
    await session.fetch(f"UPDATE {table} SET {assignments} WHERE {key} = $1", value, *columns.values())


async def _probe(session: Session) -> None:
    name = secrets.token_hex()
    filler = secrets.token_bytes(_PROBE_BYTES)
    await session.fetch("INSERT INTO events (turn_id, first, last, frames) VALUES ($1, 0, 0, $2)", name, filler)
    await session.fetch("DELETE FROM events WHERE turn_id = $1", name)


def storable(args: Sequence[Any]) -> list[Any]:
    """Databases refuse NUL or lone surrogates. No stored id has them, so such an id must just match nothing."""
    return [ascii(each) if isinstance(each, str) and not each.isprintable() else each for each in args]
