"""The one way into the store, and the one way out, for every value that holds a user's data."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence

from proxy.logs import logger
from proxy.turn.model.errors import RequestError

# For each table, the columns that name a row, and the columns that are sealed.
SEALED = {
    "turns": (("id",), ("record", "request", "output")),
    "events": (("turn_id", "last"), ("frames",)),
    "entries": (("turn_id", "position"), ("shown", "sent")),
    "texts": (("turn_id", "name"), ("text",)),
    "conversations": (("id",), ("metadata",)),
    "hooks": (("receiver", "id"), ("body",)),
}


class UnreadableError(RequestError):
    """A stored value cannot be decoded. It stays as it is, because the fault may be the reader's."""

    def __init__(self, source: str, subject: str) -> None:
        message = f"The store cannot read a part of {subject} ({source}). Restore a backup, or delete it."
        super().__init__("turn_unreadable", message)


class Codec:
    """Binds a value to its place with a checksum. `column` is TABLE.COLUMN, and `row` is as `SEALED` names it."""

    def seal(self, column: str, row: Sequence[object], data: bytes | memoryview) -> bytes:
        return b"".join((data, _checksum(column, row, data)))

    def unseal(self, column: str, row: Sequence[object], value: bytes) -> bytes:
        """Raises ValueError for a value that was changed, or sealed for another place."""
        data = value[:-4]
        if value[-4:] != _checksum(column, row, data):
            raise ValueError("its checksum is wrong")
        return data


@contextlib.contextmanager
def decoding(source: str, subject: str) -> Iterator[None]:
    """Report a value that cannot be unsealed, unpacked or parsed. `subject` is the id of what it belongs to."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
        # The error's text can quote the value, and so a user's words.
        logger.error("row_unreadable", source=source, id=subject, cause=type(error).__name__)
        raise UnreadableError(source, subject) from None


def _checksum(column: str, row: Sequence[object], data: bytes | memoryview) -> bytes:
    place = " ".join([column, *map(str, row)])
    return zlib.crc32(data, zlib.crc32(place.encode())).to_bytes(4)
