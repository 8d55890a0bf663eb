"""Whether a `done` event tells of a new item, or of a finished one again."""

from collections import Counter

from proxy.protocol.model import calls
from proxy.protocol.model.items import APPROVAL_REQUEST, call_key, string_at, type_of
from proxy.protocol.model.merging import is_blank, substance
from proxy.protocol.model.parts import Place
from proxy.protocol.stitch.listings import Told, mark_of
from proxy.protocol.stitch.matching import are_different_calls, is_unfinished_call
from proxy.protocol.wire.jsonio import Json

_NAMELESS = {"id": None, "status": None}


class FinishedItems:
    """Owns the finished items of a segment that the agent may tell of again."""

    __slots__ = ("_echoes", "_last_at", "_newest", "_proven", "_waiting")

    def __init__(self) -> None:
        # The lifecycle's last finished item of each type and id, and at each place.
        self._newest: dict[tuple[str, str], Told] = {}
        self._last_at: dict[Place, Told] = {}
        # By the agent's call id: how many calls wait for a result, and else the last result, which may come again.
        self._waiting: Counter[str] = Counter()
        self._echoes: dict[str, Told] = {}
        # By the agent's call id: the calls that their results finished. Their own `done` may still follow.
        self._proven: dict[str, Told] = {}

    def begin_lifecycle(self) -> None:
        self._newest.clear()
        self._last_at.clear()

    def has(self, item_type: str, item_id: str) -> bool:
        return (item_type, item_id) in self._newest

    def awaits_result(self, key: str) -> bool:
        return self._waiting[key] > 0

    def add(self, told: Told) -> None:
        item = told.item
        key = call_key(told.item)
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
            told.only_listed = False
            return told
        told = self._newest.get((type_of(item), string_at(item, "id"))) if item.get("id") else None
        if told is None:
            return None
        # An agent that gives every item one index may well make the same call twice.
        is_in_place = place and self._last_at.get(place) is told
        fills_it = self._waiting[key] and is_unfinished_call(told.item) and not is_unfinished_call(item)
        if not (told.only_listed or is_in_place or fills_it):
            return None
        told.only_listed = False
        return told if mark_of(told.item) == mark_of(item) and not are_different_calls(told.item, item) else None


def _is_same_result(one: Json, other: Json) -> bool:
    is_either_empty = "output" in one and (is_blank(one, "output") or is_blank(other, "output"))
    return is_either_empty or substance(one | _NAMELESS) == substance(other | _NAMELESS)
