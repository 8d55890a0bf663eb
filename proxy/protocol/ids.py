"""Ids toward clients. Agents repeat and omit them, and the SDKs raise on either."""

from collections import deque
from collections.abc import Iterable

from proxy.protocol.items import APPROVAL_REQUEST, CALL, RESULT, Entry, approval_run_by, call_key, string_at, type_of
from proxy.protocol.jsonio import Json

MAX_ID_LENGTH = 64
OWN_PREFIX = "ltp_"
_PREFIXES = {"message": "msg", CALL: "fc", RESULT: "fco", "reasoning": "rs"}


def derived_id(prefix: str, owner_id: str, suffix: object) -> str:
    """An id that is unique because the id of its turn or conversation is."""
    return f"{prefix}_{owner_id.partition('_')[2]}_{suffix}"


def own_id(turn_id: str, name: str) -> str:
    """The id of an item that the proxy made up and that must never reach the agent."""
    return derived_id(OWN_PREFIX.rstrip("_"), turn_id, name)


class Ids:
    """Keeps an id where it is usable, replaces it where not, and pairs each result with its own call."""

    __slots__ = ("_calls", "_count", "_items", "_last_call", "_open_calls", "_owner_id")

    def __init__(self, owner_id: str, earlier: Iterable[Entry] = ()) -> None:
        self._owner_id = owner_id
        self._count = 0
        self._items: set[str] = set()
        self._calls: set[str] = set()
        self._open_calls: dict[str, deque[str]] = {}
        self._last_call: dict[str, str] = {}
        for entry in earlier:
            if entry.shown:
                self.reserve(entry.shown)
                if entry.sent and type_of(entry.sent) in (CALL, APPROVAL_REQUEST):
                    self._last_call[call_key(entry.sent)] = call_key(entry.shown)

    def reserve(self, shown: Json) -> None:
        self._items.add(string_at(shown, "id"))
        if type_of(shown) == CALL:
            self._calls.add(call_key(shown))

    def item_id(self, item: Json) -> str:
        return self._unique(string_at(item, "id"), _PREFIXES.get(type_of(item), "item"), self._items)

    def assign(self, item: Json) -> Json:
        """The `id`, and the `call_id` if it has one, that clients see for an agent's item."""
        kind, key = type_of(item), call_key(item)
        ids = {"id": self.item_id(item)}
        if kind == CALL:
            ids["call_id"] = self._last_call[key] = self._unique(key, "call", self._calls)
            self._open_calls.setdefault(key, deque()).append(ids["call_id"])
        elif kind == APPROVAL_REQUEST:
            self._last_call[key] = ids["id"]
        elif kind == RESULT:
            ids["call_id"] = self._call_of_result(key)
        elif approval := approval_run_by(item):
            ids["approval_request_id"] = self._last_call.get(approval, approval)
        return ids

    def abandon_open_calls(self) -> None:
        """A call left open by one segment must not take the result of a later call with its id."""
        self._open_calls.clear()

    def _call_of_result(self, key: str) -> str:
        if not key:
            key = next(iter(self._open_calls), key)
        if waiting := self._open_calls.get(key):
            if len(waiting) == 1:
                del self._open_calls[key]
            return waiting.popleft()
        return self._last_call.get(key) or (key if _usable(key) else self._unique("", "call", self._calls))

    def _unique(self, wanted: str, prefix: str, taken: set[str]) -> str:
        while not _usable(wanted) or wanted in taken:
            self._count += 1
            wanted = derived_id(prefix, self._owner_id, self._count)
        taken.add(wanted)
        return wanted


def _usable(candidate: str) -> bool:
    # Ids end up in URLs and in a text column, which takes neither NUL nor a lone surrogate.
    return 0 < len(candidate) <= MAX_ID_LENGTH and candidate.isprintable()
