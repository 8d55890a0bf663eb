"""Events, entries and outputs as rows. A packed value has its long strings in `texts`, and the rest deflated.

Format 1 has plain values only. They stay valid, and are what is written while a replica of that format runs.
"""

import asyncio
import zlib
from collections.abc import Container, Iterable, Sequence

from proxy.protocol.model.items import Entry
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import texts
from proxy.store.database import Batch, Chunk, DataRefusedError, Row, Session, storable

# What a value that cannot be unpacked or parsed may raise.
DAMAGE = (ValueError, TypeError, KeyError, AttributeError, zlib.error)

_DEFLATED = b"\1"
_PACK_FROM = 512
_INFLATE_ON_THE_LOOP_UP_TO = 64 * 1024
_INSERT_EVENTS = (
    "INSERT INTO events (turn_id, first, last, frames, size) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
)
_INSERT_ENTRIES = (
    "INSERT INTO entries (turn_id, position, conversation_id, kind, item_id, shown, sent) "
    "VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
)


class Rows:
    """Collects the rows of one transaction. `stored` names texts that the store is known to have."""

    __slots__ = ("_stored", "entries", "events", "output", "output_size", "texts")

    def __init__(self, stored: Container[str] = ()) -> None:
        self.events: list[Row] = []
        self.entries: list[Row] = []
        self.texts: dict[tuple[str, str], Row] = {}
        self.output: bytes | None = None
        self.output_size: int | None = None
        self._stored = stored

    def add(self, batch: Batch, pack: bool, output: Sequence[Json] | None = None) -> None:
        try:
            if batch.chunk:
                self._add_chunk(batch.turn_id, batch.chunk, pack and not batch.only_deltas)
            for position, entry in enumerate(batch.entries, batch.first_position):
                item_id = entry.shown["id"] if entry.shown else None
                values = self._values_of(batch.turn_id, entry, pack)
                self.entries.append(
                    (batch.turn_id, position, batch.conversation_id, entry.kind, _key(item_id), *values)
                )
            if output is not None:
                self._add_output(batch.turn_id, output, pack)
        except Exception as error:
            raise DataRefusedError(f"it cannot be written as rows: {type(error).__name__}") from error

    async def insert(self, session: Session) -> None:
        await session.insert_many(_INSERT_EVENTS, self.events)
        await session.insert_many(_INSERT_ENTRIES, self.entries)
        await session.insert_many(texts.INSERT, list(self.texts.values()))

    def _add_chunk(self, turn_id: str, chunk: Chunk, pack: bool) -> None:
        if pack and len(chunk.frames) >= _PACK_FROM:
            packed = _deflated(self._cut(turn_id, chunk.frames, lasting=False), len(chunk.frames))
            self.events.append((turn_id, chunk.first, chunk.last, packed, len(chunk.frames)))
        else:
            self.events.append((turn_id, *chunk, None))

    def _add_output(self, turn_id: str, items: Sequence[Json], pack: bool) -> None:
        if not (pack and items):
            self.output = b"[%b]" % b",".join(map(jsonio.dumps, items))
            self.output_size = len(self.output)
            return
        size = 0

        def lines() -> Iterable[bytes]:
            """An item a line, so that it can be parsed in slices."""
            nonlocal size
            for item in items:
                data = jsonio.dumps(item)
                size += len(data) + 1
                yield b"".join([*self._cut(turn_id, data, lasting=True), b"\n"])

        self.output = _deflated(lines(), len(items) * _PACK_FROM)
        self.output_size = size

    def _values_of(self, turn_id: str, entry: Entry, pack: bool) -> tuple[bytes | None, bytes | None]:
        """`sent` is nearly `shown`, so it is deflated with the skeleton of that as its dictionary."""
        shown = jsonio.dumps(entry.shown) if entry.shown else None
        sent = jsonio.dumps(entry.sent) if entry.sent else None
        if not (pack and shown):
            return shown, sent
        if entry.kind == "output":
            shown = dictionary = b"".join(self._cut(turn_id, shown, lasting=True))
            skeleton = sent and b"".join(self._cut(turn_id, sent, lasting=True))
        else:
            # It keeps its texts in its own row, so that they go when a user deletes the item.
            dictionary, own = _own_texts(shown)
            pieces = texts.cut(sent or b"")
            skeleton = b"".join(piece if name in own else _uncut(piece, name, text) for piece, name, text in pieces)
        return shown, _deflated([skeleton], len(dictionary), dictionary) if skeleton else None

    def _cut(self, turn_id: str, data: bytes, lasting: bool) -> Iterable[bytes]:
        for piece, name, text in texts.cut(data):
            if name and name not in self._stored:
                row = self.texts.get((turn_id, name))
                if row is None or lasting > row[2]:
                    self.texts[turn_id, name] = (turn_id, name, int(lasting), row[3] if row else text)
            yield piece


def is_packed(value: bytes) -> bool:
    return value.startswith(_DEFLATED)


def skeleton_of(value: bytes, dictionary: bytes = b"") -> bytes:
    if not is_packed(value):
        return value
    inflater = zlib.decompressobj(zdict=dictionary)
    skeleton = inflater.decompress(value[1:])
    if not inflater.eof:
        raise ValueError("it breaks off")
    return skeleton


async def inflated(value: bytes) -> bytes:
    """As `skeleton_of`, but beside the event loop if it may take long."""
    is_large = len(value) > _INFLATE_ON_THE_LOOP_UP_TO and is_packed(value)
    return await asyncio.to_thread(skeleton_of, value) if is_large else skeleton_of(value)


def skeleton_of_sent(kind: str, shown: bytes | None, sent: bytes) -> bytes:
    if kind == "output" or not (shown and is_packed(sent)):
        return skeleton_of(sent, shown or b"")
    dictionary, own = _own_texts(shown)
    parts = skeleton_of(sent, dictionary).split(texts.MARK)
    return b"".join(own[part.decode()] if number % 2 else part for number, part in enumerate(parts))


def _own_texts(shown: bytes) -> tuple[bytes, dict[str, memoryview]]:
    pieces = list(texts.cut(shown))
    return b"".join(piece for piece, _, _ in pieces), {name: text for _, name, text in pieces if name}


def _uncut(piece: bytes, name: str, text: memoryview) -> bytes:
    return piece.partition(texts.MARK)[0] + text if name else piece


def _deflated(pieces: Iterable[bytes], about: int, dictionary: bytes = b"") -> bytes:
    # Setting up a full window costs more than deflating a small value does.
    window, memory = (11, 3) if about < 2048 else (15, 8)
    deflater = zlib.compressobj(1, zlib.DEFLATED, window, memory, zdict=dictionary)
    return b"".join([_DEFLATED, *map(deflater.compress, pieces), deflater.flush()])


def _key(item_id: str | None) -> str | None:
    return item_id and storable([item_id])[0]
