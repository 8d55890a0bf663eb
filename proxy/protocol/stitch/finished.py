"""Whether a `done` event tells of a new item, or of a finished one again."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from itertools import islice

from proxy.protocol.model import calls
from proxy.protocol.model.items import APPROVAL_REQUEST, call_key, string_at, type_of
from proxy.protocol.model.merging import is_blank, substance
from proxy.protocol.model.parts import Place
from proxy.protocol.stitch.listings import Told, mark_of
from proxy.protocol.stitch.matching import are_different_calls, is_unfinished_call
from proxy.protocol.wire.jsonio import Json

_NAMELESS = {"id": None, "status": None}
# How many items with one id a repeated one is compared with.
_LOOK_AHEAD = 16


class FinishedItems:
    """Owns the finished items of a segment that the agent may tell of again."""

    def __init__(self) -> None:
        # The lifecycle's last finished item of each type and id, and at each place.
        self._newest: dict[tuple[str, str], Told] = {}
        self._last_at: dict[Place, Told] = {}
        # By the agent's call id: how many calls wait for a result, and else the last result, which may come again.
        self._waiting: Counter[str] = Counter()
        self._echoes: dict[str, Told] = {}
        # By the agent's call id: the calls that their results finished. Their own `done` may still follow.
        self._proven: dict[str, Told] = {}
        # The items of the lifecycle that has just ended, until a new one is told of. Each may come once more.
        self._ended: dict[Hashable, deque[Told]] = {}
        self.last: Told | None = None

    def begin_lifecycle(self) -> None:
        self._newest.clear()
        self._last_at.clear()
        self._ended.clear()

    def end_lifecycle(self, told: Iterable[Told]) -> None:
        for each in told:
            self._ended.setdefault((type_of(each.item), string_at(each.item, "id")), deque()).append(each)

    def named(self, item_type: str, item_id: str) -> Told | None:
        return self._newest.get((item_type, item_id))

    def is_taken(self, place: Place | None) -> bool:
        return place in self._last_at

    def awaits_result(self, key: str) -> bool:
        return self._waiting[key] > 0

    def add(self, told: Told) -> None:
        item = told.item
        key = call_key(told.item)
        self.last = told
        self._ended.clear()
        self._newest[type_of(item), string_at(item, "id")] = told
        if told.place:
            self._last_at[told.place] = told
        if calls.call_kind(item) or type_of(item) == APPROVAL_REQUEST:
            self._echoes.pop(key, None)
            self._proven.pop(key, None)
            self._waiting[key] += 1
        elif calls.result_kind(item) and self._waiting[key]:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                self._echoes[key] = told

    def note_proven(self, call: Told) -> None:
        self._proven[call_key(call.item)] = call

    def repeated_by(self, item: Json, place: Place | None) -> Told | None:
        """The item that a `done` event repeats: a result, one at its own index, or one that was finished early."""
        key = call_key(item)
        told = self._echoes.get(key) if calls.result_kind(item) else None
        if told and _is_same_result(told.item, item):
            return told
        told = self._proven.pop(key, None) if calls.call_kind(item) else None
        if told and not are_different_calls(told.item, item):
            told.awaits_done = False
            return told
        sign = type_of(item), string_at(item, "id")
        is_awaited = calls.result_kind(item) and self._waiting[key]
        for told in islice(self._ended.get(sign, ()), _LOOK_AHEAD):
            if _is_same(told.item, item) and not is_awaited:
                self._ended[sign].remove(told)
                told.awaits_done = False
                return told
        told = self._newest.get(sign) if item.get("id") else None
        if told is None:
            return None
        # An agent that gives every item one index may well make the same call twice.
        is_in_place = place and self._last_at.get(place) is told
        fills_it = self._waiting[key] and is_unfinished_call(told.item) and not is_unfinished_call(item)
        if not (told.awaits_done or is_in_place or fills_it):
            return None
        # A call that its result finished may get its last call id only now.
        is_renamed = told.awaits_done and self._proven.get(call_key(told.item)) is told
        told.awaits_done = False
        return told if _is_same(told.item, item | {"call_id": call_key(told.item)} if is_renamed else item) else None


def _is_same(one: Json, other: Json) -> bool:
    return mark_of(one) == mark_of(other) and not are_different_calls(one, other)


def _is_same_result(one: Json, other: Json) -> bool:
    is_either_empty = "output" in one and (is_blank(one, "output") or is_blank(other, "output"))
    return is_either_empty or substance(one | _NAMELESS) == substance(other | _NAMELESS)
