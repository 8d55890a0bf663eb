"""What a conversation's items are found by.

A hash covers the conversation too. Given that as a test of its own, a planner may walk through all of its items.
"""

import zlib
from collections.abc import Iterable

from proxy.protocol.model.items import APPROVAL_REQUEST, Entry, call_key, type_of

# Each takes a conversation's id, and hashes. The first takes the ids that those are of, too.
WITH_IDS = "conversation_id || '' = $1 AND id_hash = ANY($2) AND item_id || '' = ANY($3)"
MAYBE_NAMED = "conversation_id || '' = $1 AND (id_hash = ANY($2) OR call_hash = ANY($2))"


def of_names(conversation_id: str, names: Iterable[str]) -> list[int]:
    return [_hash(conversation_id, name) for name in names]


def of_entry(conversation_id: str | None, entry: Entry) -> tuple[int | None, int | None]:
    """Those of its id and of its call id. A request for approval has the agent's id for it as the second."""
    if not (conversation_id and entry.shown):
        return None, None
    key = call_key(entry.sent if entry.sent and type_of(entry.shown) == APPROVAL_REQUEST else entry.shown)
    return _hash(conversation_id, entry.shown["id"]), _hash(conversation_id, key) if key else None


def _hash(conversation_id: str, name: str) -> int:
    """It fits a signed column of 32 bits."""
    return zlib.crc32(f"{conversation_id} {name}".encode(errors="surrogatepass")) >> 1
