"""What a conversation's calls and their replies are found by. A call's id may be any text, so a hash stands for it."""

import zlib

from proxy.protocol.model.items import APPROVAL_REQUEST, Entry, call_key, type_of


def of_key(key: str) -> int:
    """It fits a signed column of 32 bits. Two keys that share one only make a search read an item more."""
    return zlib.crc32(key.encode(errors="surrogatepass")) >> 1


def of_entry(entry: Entry) -> int | None:
    """A request for approval is found under the agent's id too. The one that clients know is its `item_id`."""
    item = entry.shown or {}
    key = call_key(entry.sent if entry.sent and type_of(item) == APPROVAL_REQUEST else item)
    return of_key(key) if key else None
