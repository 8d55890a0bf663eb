"""Events, entries and outputs as rows. A packed value has its long strings in `texts`, and the rest deflated."""

import asyncio
import zlib
from collections.abc import Container, Iterable, Sequence

from proxy.protocol.model.items import Entry
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import item_hashes, texts
from proxy.store.codec import Codec
from proxy.store.database import Batch, Chunk, DataRefusedError, Row, Session, storable

_DEFLATED = b"\1"
_PACK_FROM = 512
_INFLATE_ON_THE_LOOP_UP_TO = 64 * 1024
_INSERT_EVENTS = (
    "INSERT INTO events (turn_id, first, last, frames, size) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
)
_INSERT_ENTRIES = (
    "INSERT INTO entries (turn_id, position, conversation_id, kind, item_id, shown, sent, id_hash, call_hash) "
    "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING"
)


class Rows:
    """Collects the rows of one transaction. `stored` names texts that the store is known to have."""

    __slots__ = ("_keyed", "_seal", "_stored", "entries", "events", "output_columns", "texts")

    def __init__(self, codec: Codec, stored: Container[str] = ()) -> None:
        self.events: list[Row] = []
        self.entries: list[Row] = []
        self.texts: dict[tuple[str, str], Row] = {}
        self.output_columns: dict[str, object] = {"output": None, "output_size": None}
        self._keyed = codec.keyed
        self._seal = codec.seal
        self._stored = stored

    def add(self, batch: Batch, output: Sequence[Json] | None = None) -> None:
        try:
            if batch.chunk:
                self._add_chunk(batch.turn_id, batch.chunk, batch.only_deltas)
            for position, entry in enumerate(batch.entries, batch.first_position):
                self._add_entry((batch.turn_id, position), batch.conversation_id, entry)
            if output is not None:
                self.add_output(batch.turn_id, output)
        except Exception as error:
            raise DataRefusedError(f"it cannot be written as rows: {type(error).__name__}") from error

    async def insert(self, session: Session) -> None:
        await session.insert_many(_INSERT_EVENTS, self.events)
        await session.insert_many(_INSERT_ENTRIES, self.entries)
        await session.insert_many(texts.INSERT, list(self.texts.values()))

    def add_output(self, turn_id: str, items: Sequence[Json]) -> None:
        size = 0

        def lines() -> Iterable[bytes]:
            """An item a line, so that it can be parsed in slices."""
            nonlocal size
            for item in items:
                data = jsonio.dumps(item)
                size += len(data) + 1
                yield b"".join([*self._cut(turn_id, data, lasting=True), b"\n"])

        output = self._seal("turns.output", (turn_id,), _deflated(lines(), len(items) * _PACK_FROM))
        self.output_columns = {"output": output, "output_size": size}

    def _add_chunk(self, turn_id: str, chunk: Chunk, only_deltas: bool) -> None:
        first, last, frames = chunk
        size = None
        if not only_deltas and len(frames) >= _PACK_FROM:
            size = len(frames)
            frames = _deflated(self._cut(turn_id, frames, lasting=False), size)
        self.events.append((turn_id, first, last, self._seal("events.frames", (turn_id, last), frames), size))

    def _add_entry(self, row: tuple[str, int], conversation_id: str | None, entry: Entry) -> None:
        shown, sent = self._values_of(row[0], entry)
        shown = shown and self._seal("entries.shown", row, shown)
        sent = sent and self._seal("entries.sent", row, sent)
        item_id = storable([entry.shown["id"]])[0] if entry.shown else None
        hashes = item_hashes.of_entry(conversation_id, entry)
        self.entries.append((*row, conversation_id, entry.kind, item_id, shown, sent, *hashes))

    def _values_of(self, turn_id: str, entry: Entry) -> tuple[bytes | None, bytes | None]:
        """`sent` is nearly `shown`, so it is deflated with the skeleton of that as its dictionary."""
        shown = jsonio.dumps(entry.shown) if entry.shown else None
        sent = jsonio.dumps(entry.sent) if entry.sent else None
        if not shown:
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
            if name and (name := self._keyed(name)) not in self._stored:
                row = self.texts.get((turn_id, name))
                if row is None or lasting > row[2]:
                    value = row[3] if row else self._seal("texts.text", (turn_id, name), text)
                    self.texts[turn_id, name] = (turn_id, name, int(lasting), value)
            yield piece


def is_packed(value: bytes) -> bool:
    return value.startswith(_DEFLATED)


def skeleton_of(value: bytes, dictionary: bytes = b"") -> bytes:
    if not is_packed(value):
        return value
    return zlib.decompressobj(zdict=dictionary).decompress(value[1:])


async def inflated(value: bytes) -> bytes:
    """As `skeleton_of`, but beside the event loop if it may take long."""
    is_large = len(value) > _INFLATE_ON_THE_LOOP_UP_TO and is_packed(value)
    return await asyncio.to_thread(skeleton_of, value) if is_large else skeleton_of(value)


def skeleton_of_sent(kind: str, shown: bytes, sent: bytes) -> bytes:
    if kind == "output" or not (shown and sent):
        return skeleton_of(sent, shown)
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
