"""A turn's long strings, each stored once however many events and items repeat it.

A skeleton is JSON in which each long string gave way to its name between two NULs. JSON itself never has a NUL.
"""

import hashlib
import io
import re
from collections.abc import AsyncIterator, Iterator, Sequence

from proxy.store.database import Database

MARK = b"\0"
INSERT = (
    "INSERT INTO texts (turn_id, name, lasting, text) VALUES ($1, $2, $3, $4) "
    "ON CONFLICT (turn_id, name) DO UPDATE SET lasting = 1 WHERE excluded.lasting > texts.lasting"
)
_SHORTEST = 200
_LONG_STRING = re.compile(rb'"[^"]{%d}' % _SHORTEST)
# A name is this much of a digest, and then the text's length.
_DIGEST_LENGTH = 22
_SLICE_BYTES = 2**20
_TEXTS_A_QUERY = 500
_TURNS_A_QUERY = 16


def cut(data: bytes) -> Iterator[tuple[bytes, str, memoryview]]:
    """The skeleton of `data` in pieces, each with the name and the content of the text that it stands for, if any."""
    view = memoryview(data)
    start = 0
    while start < len(data):
        # No string has this inside it, so a slice that ends here splits none.
        end = data.find(b'","', start + _SLICE_BYTES) + 1 or len(data)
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


def slices(skeletons: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """Runs of skeletons that are small enough, once filled, to parse in one go."""
    first = size = 0
    for end, skeleton in enumerate(skeletons, 1):
        size += filled_size(skeleton)
        if size >= _SLICE_BYTES or end == len(skeletons):
            yield skeletons[first:end]
            first = end
            size = 0


async def lasting_names(database: Database, turn_id: str) -> set[str]:
    rows = await database.fetch("SELECT name FROM texts WHERE turn_id = $1 AND lasting = 1", turn_id)
    return {row[0] for row in rows}


async def filled(database: Database, skeletons: Sequence[tuple[str, bytes]]) -> list[bytes | None]:
    """Each turn's skeleton with its texts put back, or None where one is missing."""
    split = [(turn_id, skeleton.split(MARK)) for turn_id, skeleton in skeletons]
    found = _in_order(database, ((turn_id, name.decode("latin-1")) for turn_id, parts in split for name in parts[1::2]))
    results: list[bytes | None] = []
    for _, parts in split:
        whole = io.BytesIO()
        is_whole = len(parts) % 2 == 1
        for number, part in enumerate(parts):
            text = await anext(found) if number % 2 else part
            if text is None:
                is_whole = False
            else:
                whole.write(text)
        results.append(whole.getvalue() if is_whole else None)
    # Running it to its end spares the event loop closing it later.
    await anext(found, None)
    return results


async def _in_order(database: Database, wanted: Iterator[tuple[str, str]]) -> AsyncIterator[bytes | None]:
    sql = "SELECT turn_id, name, text FROM texts WHERE turn_id = ANY($1) AND name = ANY($2)"
    for group in _groups(wanted):
        turn_ids, names = ({*column} for column in zip(*group, strict=True))
        rows = await database.fetch(sql, list(turn_ids), [name for name in names if name.isalnum()])
        loaded = {(row[0], row[1]): row[2] for row in rows if _is_sound(row[1], row[2])}
        for key in group:
            yield loaded.get(key)


def _groups(wanted: Iterator[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    group: list[tuple[str, str]] = []
    turn_ids = set()
    size = 0
    for turn_id, name in wanted:
        group.append((turn_id, name))
        turn_ids.add(turn_id)
        size += size_of(name)
        if size >= _SLICE_BYTES or len(group) == _TEXTS_A_QUERY or len(turn_ids) == _TURNS_A_QUERY:
            yield group
            group = []
            turn_ids = set()
            size = 0
    if group:
        yield group


def _is_sound(name: str, text: object) -> bool:
    return isinstance(text, bytes) and len(text) == size_of(name)
