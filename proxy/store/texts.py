"""A turn's long strings, each stored once however many events and items repeat it.

A skeleton is JSON in which each long string gave way to its name between two NULs. JSON itself never has a NUL.
"""

import hashlib
import io
import re
from collections.abc import AsyncIterator, Iterator, Sequence

from proxy.store.codec import decoding
from proxy.store.database import JustDeletedError, Reader
from proxy.store.paging import SLICE_BYTES, slices

MARK = b"\0"
INSERT = (
    "INSERT INTO texts (turn_id, name, lasting, text) VALUES ($1, $2, $3, $4) "
    "ON CONFLICT (turn_id, name) DO UPDATE SET lasting = 1 WHERE excluded.lasting > texts.lasting"
)
_SHORTEST = 200
_LONG_STRING = re.compile(rb'"[^"]{%d}' % _SHORTEST)
# A name is this much of a digest, and then the text's length.
_DIGEST_LENGTH = 22
# A text counts as at least this large, which bounds how many one query asks for.
_LEAST_BYTES = 2048
# Each value is a text's name, padded to 32 characters, and then its turn's id.
_NAMED = """
SELECT value, (SELECT text FROM texts WHERE turn_id = substr(value, 33) AND name = rtrim(substr(value, 1, 32)))
FROM unnest($1::text[]) AS ids (value)
"""
_EXISTS = "SELECT 1 FROM turns WHERE id = $1 UNION ALL SELECT 1 FROM conversations WHERE id = $1"


def cut(data: bytes) -> Iterator[tuple[bytes, str, memoryview]]:
    """The skeleton of `data` in pieces, each with the name and the content of the text that it stands for, if any."""
    view = memoryview(data)
    start = 0
    while start < len(data):
        # No string has this inside it, so a slice that ends here splits none.
        end = data.find(b'","', start + SLICE_BYTES) + 1 or len(data)
        piece = data[start:end]
        done = 0
        masked = piece.replace(b"\\\\", b"..").replace(b'\\"', b"..") if b'\\"' in piece else piece
        while found := _LONG_STRING.search(masked, done):
            # `find` gets to the string's end many times sooner than the pattern would.
            first = found.start() + 1
            last = masked.find(b'"', found.end())
            last = len(masked) if last < 0 else last
            text = view[start + first : start + last]
            name = f"{hashlib.sha256(text).hexdigest()[:_DIGEST_LENGTH]}{len(text):x}"
            yield b"%b\0%b\0" % (piece[done:first], name.encode()), name, text
            done = last
        yield piece[done:], "", view[:0]
        start = end


def size_of(name: str | bytes) -> int:
    return int(name[_DIGEST_LENGTH:], 16)


def filled_size(skeleton: bytes) -> int:
    if MARK not in skeleton:
        return len(skeleton)
    parts = skeleton.split(MARK)
    return sum(map(len, parts[::2])) + sum(map(size_of, parts[1::2]))


async def lasting_names(reader: Reader, turn_id: str) -> dict[str, int]:
    """The size of each, by its name in the table."""
    rows = await reader.fetch("SELECT name, length(text) FROM texts WHERE turn_id = $1 AND lasting = 1", turn_id)
    return {row[0]: row[1] for row in rows}


async def filled(reader: Reader, skeletons: Sequence[tuple[str, bytes]]) -> list[bytes]:
    """Each turn's skeleton with its texts put back."""
    split = [(turn_id, skeleton.split(MARK)) for turn_id, skeleton in skeletons]
    found = _in_order(reader, ((turn_id, name.decode()) for turn_id, parts in split for name in parts[1::2]))
    results = []
    for _, parts in split:
        whole = io.BytesIO()
        for number, part in enumerate(parts):
            whole.write(await anext(found) if number % 2 else part)
        results.append(whole.getvalue())
    # Running it to its end spares the event loop closing it later.
    await anext(found, None)
    return results


async def _in_order(reader: Reader, wanted: Iterator[tuple[str, str]]) -> AsyncIterator[bytes]:
    for group in slices(wanted, lambda each: max(size_of(each[1]), _LEAST_BYTES)):
        rows = [(turn_id, reader.codec.keyed(name)) for turn_id, name in group]
        keys = [f"{name:32}{turn_id}" for turn_id, name in rows]
        loaded = {row[0]: row[1] for row in await reader.fetch(_NAMED, list(set(keys)))}
        for key, (turn_id, name) in zip(keys, rows, strict=True):
            if loaded[key] is None and not await reader.fetch(_EXISTS, turn_id):
                raise JustDeletedError(f"{turn_id} was deleted while it was being read")
            with decoding("texts.text", turn_id):
                text = reader.codec.unseal("texts.text", (turn_id, name), loaded[key])
            yield text
