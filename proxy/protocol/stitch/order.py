"""The order of the history: items go in as they began, and a terminal event has the last word on those it lists."""

from collections.abc import Sequence

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import Entry, call_key, type_of
from proxy.protocol.model.revisions import revision
from proxy.protocol.stitch.listings import Told

# How many finished items a late one may move ahead of. Each move costs that many steps.
MAX_OVERTAKEN = 256


class Order:
    """Owns a segment's newest finished items, in the history's order. Each method gives the moves to store."""

    def __init__(self) -> None:
        self._items: list[Told] = []

    def add(self, told: Told, has_own_index: bool) -> list[Entry]:
        items = self._items
        del items[:-MAX_OVERTAKEN]
        position = len(items)
        while position and _began_before(told, items[position - 1], has_own_index):
            position -= 1
        items.insert(position, told)
        return [_move(told, each) for each in items[position + 1 : position + 2]]

    def settle(self, listed: Sequence[Told]) -> list[Entry]:
        wanted = _as_listed(self._items, listed)
        # Reasoning leads to something. If it is last, that is an answer announced early and written after it.
        if wanted and type_of(wanted[-1].item) == "reasoning" and not wanted[-1].is_listed:
            began = wanted[-1].began
            wanted.sort(key=lambda each: type_of(each.item) == "message" and each.ended > began)
        moves = []
        for position, told in enumerate(wanted):
            if told is not self._items[position]:
                moves.append(_move(told, self._items[position]))
                self._items.remove(told)
                self._items.insert(position, told)
        return moves


def _began_before(told: Told, other: Told, has_own_index: bool) -> bool:
    if result_kind(told.item) and call_key(told.item) == call_key(other.item):
        return False
    if has_own_index and told.place and other.place and told.place < other.place:
        return True
    return told.began < other.began


def _as_listed(items: list[Told], listed: Sequence[Told]) -> list[Told]:
    """What is not listed stays behind the item before it, and a result behind its call."""
    positions = {told: position for position, told in enumerate(listed)}
    of_calls: dict[str, int] = {}
    position = -1
    for told in items:
        position = positions.setdefault(told, position)
        if call_kind(told.item):
            of_calls[call_key(told.item)] = position
        elif result_kind(told.item):
            positions[told] = max(position, of_calls.get(call_key(told.item), position))
    return sorted(items, key=positions.__getitem__)


def _move(told: Told, before: Told) -> Entry:
    assert told.entry and before.entry and before.entry.shown
    return revision(told.entry, before.entry.shown["id"])
