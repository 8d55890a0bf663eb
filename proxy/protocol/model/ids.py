"""Ids toward clients. Agents repeat and omit them, and the SDKs raise on either."""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CALL,
    RESULT,
    Entry,
    approval_run_by,
    call_key,
    string_at,
    type_of,
)
from proxy.protocol.wire.jsonio import Json

MAX_ID_LENGTH = 64
OWN_PREFIX = "ltp_"
# The OpenAI Agents SDK gives it to every item of every turn, so a reference to it would name the wrong one.
_PLACEHOLDER = "__fake_id__"
# What a UUID or another random id has, and a counter, a clock or a name has not: a long mix of letters and digits.
_RANDOM = re.compile(r"(?=[A-Za-z]*[0-9]+[A-Za-z]+[0-9])[0-9A-Za-z]{24}")
_PREFIXES = {"message": "msg", CALL: "fc", RESULT: "fco", "reasoning": "rs"}


def derived_id(prefix: str, owner_id: str, suffix: object) -> str:
    """An id that is unique because the id of its turn or conversation is."""
    return f"{prefix}_{owner_id.partition('_')[2]}_{suffix}"


def own_id(turn_id: str, name: str) -> str:
    """The id of an item that the proxy made up and that must never reach the agent."""
    return derived_id(OWN_PREFIX.rstrip("_"), turn_id, name)


def is_random(item_id: str) -> bool:
    return len(item_id) <= MAX_ID_LENGTH and _RANDOM.search(item_id.replace("-", "")) is not None


class Ids:
    """Keeps an id where it is usable, replaces it where not, and pairs each result with its own call.

    With `only_random`, it also replaces an item's id that the agent may give out again in another turn.
    """

    def __init__(self, owner_id: str, earlier: Iterable[Entry] = (), only_random: bool = False) -> None:
        self._owner_id = owner_id
        self._only_random = only_random
        # A new id has the lowest free number of its prefix, so a holder that replays a segment makes the same ids.
        self._counts: Counter[str] = Counter()
        self._items: set[str] = set()
        self._calls: set[str] = set()
        self._open_calls: OrderedDict[str, deque[str]] = OrderedDict()
        self._last_call: dict[str, str] = {}
        for entry in earlier:
            if entry.shown:
                self.reserve(entry.shown)
                if entry.sent and (call_kind(entry.sent) or type_of(entry.sent) == APPROVAL_REQUEST):
                    self._last_call[call_key(entry.sent)] = call_key(entry.shown)

    def reserve(self, shown: Json) -> None:
        self._items.add(string_at(shown, "id"))
        if call_kind(shown):
            self._calls.add(call_key(shown))

    def item_id(self, item: Json) -> str:
        wanted = string_at(item, "id")
        if self._only_random and not is_random(wanted):
            wanted = ""
        return self._unique(wanted, _PREFIXES.get(type_of(item), "item"), self._items)

    def assign(self, item: Json) -> Json:
        """The `id`, and the `call_id` if it has one, that clients see for an agent's item."""
        kind = type_of(item)
        key = call_key(item)
        ids = {"id": self.item_id(item)}
        if call_kind(item):
            ids["call_id"] = self._unique(key, "call", self._calls)
        elif result_kind(item):
            call_id = self._call_of_result(key)
            # One kind of result names its call by its `id`, which serves as long as neither is replaced.
            if "call_id" in item or call_id != ids["id"]:
                ids["call_id"] = call_id
        elif approval := key if kind == APPROVAL_RESPONSE else approval_run_by(item):
            ids["approval_request_id"] = self._last_call.get(approval, approval)
        self._expect_reply(item, item | ids)
        return ids

    def _expect_reply(self, received: Json, shown: Json) -> None:
        """Take note of a call or a request for approval, so that replies to it get the id that clients know."""
        key = call_key(received)
        if call_kind(shown):
            self._open_calls.setdefault(key, deque()).append(shown["call_id"])
        elif type_of(shown) != APPROVAL_REQUEST:
            return
        self._last_call[key] = call_key(shown)

    def expect_instead(self, told: Json, received: Json, shown: Json) -> None:
        """The finished item has another call id than it was announced with."""
        waiting = self._open_calls.get(call_key(told))
        if waiting and call_key(shown) in (waiting[0], waiting[-1]):
            waiting.pop() if waiting[-1] == call_key(shown) else waiting.popleft()
            if not waiting:
                del self._open_calls[call_key(told)]
        self._expect_reply(received, shown)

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
            self._counts[prefix] += 1
            wanted = derived_id(prefix, self._owner_id, self._counts[prefix])
        taken.add(wanted)
        return wanted


def _usable(candidate: str) -> bool:
    # Ids end up in URLs and in a text column, which takes neither NUL nor a lone surrogate.
    return 0 < len(candidate) <= MAX_ID_LENGTH and candidate.isprintable() and candidate != _PLACEHOLDER
