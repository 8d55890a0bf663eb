"""What the store needs of a database. Queries are written once, in PostgreSQL's spelling."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from proxy.protocol.items import Entry

T = TypeVar("T")
Row = Sequence[Any]


class StoreUnavailableError(Exception):
    """The work may or may not have been committed."""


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
    entries: Sequence[Entry] = field(default_factory=tuple)


# By turn and epoch. `locked`: another transaction has the turn, so try again. `lost`: it has another holder.
Refusals = dict[tuple[str, int], Literal["locked", "lost"]]


class Session(Protocol):
    async def fetch(self, sql: str, *args: Any) -> list[Row]: ...

    async def insert_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    async def complete_events(self, turn_ids: list[str]) -> None:
        """Call before reading or deleting these turns' rows in `events`: appended frames may be elsewhere."""

    async def notify(self, turn_id: str) -> None:
        """On commit, wake the other instances sooner than their poll would."""


Statements = Callable[[Session], Coroutine[Any, Any, T]]


class Database(ABC):
    description: str
    shared: bool

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def read(self, work: Statements[T]) -> T:
        """Run statements that need no common transaction. `work` may await nothing but the session."""

    @abstractmethod
    async def write(self, work: Statements[T]) -> T:
        """Run one transaction. `work` may await nothing but the session."""

    @abstractmethod
    async def append(self, batches: Sequence[Batch]) -> Refusals:
        """Commit every batch whose turn is still held at its epoch."""

    @abstractmethod
    async def listen(self, wake: Callable[[str], None]) -> None:
        """Have `wake` called with each turn that an instance notifies of. Calling again mends a broken listener."""

    async def fetch(self, sql: str, *args: Any) -> list[Row]:
        return await self.read(lambda session: session.fetch(sql, *args))

    async def fetch_first(self, sql: str, *args: Any) -> list[Row]:
        """As `fetch`, but where the database has a queue for connections, ahead of it."""
        return await self.fetch(sql, *args)


def storable(args: Sequence[Any]) -> list[Any]:
    """Databases refuse NUL or lone surrogates. No stored id has them, so such an id must just match nothing."""
    return [ascii(each) if isinstance(each, str) and not each.isprintable() else each for each in args]


def migrations_after(version: int, dialect: str, description: str) -> list[tuple[int, str]]:
    folder = resources.files("proxy.store") / "migrations" / dialect
    known = sorted((int(file.name.partition("_")[0]), file.read_text(encoding="utf-8")) for file in folder.iterdir())
    if version > known[-1][0]:
        raise StoreSetupError(
            f"{description} has format {version}, from a newer release; this one knows up to {known[-1][0]}. "
            "Upgrade longtask-proxy, or use another store."
        )
    return [(number, script) for number, script in known if number > version]
