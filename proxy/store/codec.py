"""The one way into the store, and the one way out, for every value that holds a user's data."""

import contextlib
import hashlib
import itertools
import zlib
from collections.abc import Iterator, Sequence

from proxy.logs import logger
from proxy.store.cipher import Cipher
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
# The columns that hold a digest of a user's data, as `keyed` or `digest` gives it.
KEYED = (
    "turns.digest",
    "turns.text_digest",
    "turns.idempotency_key",
    "texts.name",
    "labels.digest",
    "approvals.digest",
    "dropped.digest",
)
# A key for recognition is also sought by its beginnings of these lengths.
_BEGINNINGS = (32, 38)


class UnreadableError(RequestError):
    """A stored value cannot be decoded. It stays as it is, because the fault may be the reader's."""

    def __init__(self, source: str, subject: str) -> None:
        message = f"The store cannot read a part of {subject} ({source}). Restore a backup, or delete it."
        super().__init__("turn_unreadable", message)


class Codec:
    """Binds a value to its place: by encryption, or in a plain store by a checksum.

    `column` is TABLE.COLUMN, and `row` is as `SEALED` names it.
    """

    cipher: Cipher | None = None
    digest_key = b""

    @property
    def key_ids(self) -> list[str]:
        return self.cipher.key_ids if self.cipher else []

    def use(self, cipher: Cipher, digest_key: bytes) -> None:
        self.cipher = cipher
        self.digest_key = digest_key

    def seal(self, column: str, row: Sequence[object], data: bytes | memoryview) -> bytes:
        place = _place(column, row)
        return self.cipher.encrypt(place, data) if self.cipher else b"".join((data, _checksum(place, data)))

    def unseal(self, column: str, row: Sequence[object], value: bytes) -> bytes:
        """Raises ValueError for a value that was changed, or sealed for another place."""
        place = _place(column, row)
        if self.cipher:
            return self.cipher.decrypt(place, value)
        data = value[:-4]
        if value[-4:] != _checksum(place, data):
            raise ValueError("its checksum is wrong")
        return data

    def keyed(self, digest: str) -> str:
        """What a column holds for a digest. Without the store's key, nobody can test a guess against it."""
        if not self.cipher:
            return digest
        ends = [0, *(end for end in _BEGINNINGS if end < len(digest)), len(digest)]
        return "".join(
            hashlib.blake2b(digest[:end].encode(), key=self.digest_key).hexdigest()[: end - start]
            for start, end in itertools.pairwise(ends)
        )

    def digest(self, text: str) -> str:
        """What a column holds for a text that is sought as a whole."""
        return self.keyed(hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32])


@contextlib.contextmanager
def decoding(source: str, subject: str) -> Iterator[None]:
    """Report a value that cannot be unsealed, unpacked or parsed. `subject` is the id of what it belongs to."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
        # The error's text can quote the value, and so a user's words.
        logger.error("row_unreadable", source=source, id=subject, cause=type(error).__name__)
        raise UnreadableError(source, subject) from None


def _place(column: str, row: Sequence[object]) -> bytes:
    return " ".join([column, *map(str, row)]).encode()


def _checksum(place: bytes, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(place)).to_bytes(4)
