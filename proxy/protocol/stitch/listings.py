"""Which of the items that a terminal event lists are those that the stream has already told of."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from proxy.protocol.model.calls import call_kind
from proxy.protocol.model.items import APPROVAL_REQUEST, Entry, call_key, string_at, text_of, type_of, without_spaces
from proxy.protocol.model.merging import substance
from proxy.protocol.model.parts import SUMMARY, Draft, Place
from proxy.protocol.stitch.matching import are_different_calls
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json

_SAYING = ("message", "reasoning")


@dataclass(slots=True, eq=False)
class Told:
    """An item that the agent has told of. It has a draft while it is open, then an entry."""

    item: Json
    place: Place | None
    index: int = 0
    # On a clock that counts what the agent says.
    began: int = 0
    ended: int = 0
    draft: Draft | None = None
    entry: Entry | None = None
    is_listed: bool = False
    # Something else finished it, so its `done` may still follow.
    awaits_done: bool = False


def mark_of(item: Json) -> Hashable:
    """What an item is known by when its id and index are of no use."""
    kind = type_of(item)
    if kind != APPROVAL_REQUEST and (key := call_key(item)):
        return kind, key
    if kind in _SAYING and (text := _words_of(item)):
        return kind, text.strip()
    rest = {key: value for key, value in item.items() if key not in ("id", "status", "role")}
    return kind, hash(jsonio.dumps(sorted(substance(rest).items())))


class Listings:
    """Owns the items of a segment's earlier lifecycles, each as it was last told."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, dict[Told, Json]] = {}
        self._unmarked: dict[Told, Json] = {}

    def remember(self, items: dict[Told, Json]) -> None:
        self._unmarked |= items

    def pair(self, listed: Sequence[Json], told: Sequence[Told]) -> list[tuple[Json, Told | None]]:
        """Each listed item with its earlier telling, if any."""
        if not listed:
            return []
        for each, item in self._unmarked.items():
            self._earlier.setdefault(mark_of(item), {})[each] = item
        self._unmarked = {}
        own = [_Signs(mark_of(item), string_at(item, "id"), position) for position, item in enumerate(listed)]
        free = {
            each: _Signs(mark_of(each.item), string_at(each.item, "id"), each.place[1] if each.place else None)
            for each in told
        }
        pairs: dict[int, Told] = {}
        for test in _BY_CONTENT:
            _pair_by(test, listed, own, free, pairs)
        # Some agents list the items of all their lifecycles so far.
        unpaired = {mark: deque(self._earlier.get(mark, {}).items()) for mark in {signs.mark for signs in own}}
        # One empty message is like any other, so its name is tried first.
        telling = [each for each in enumerate(listed) if type_of(each[1]) not in _SAYING or _words_of(each[1])]
        _pair_earlier(telling, own, unpaired, pairs)
        _pass_over_joined(listed, free, pairs)
        for test in _BY_NAME:
            _pair_by(test, listed, own, free, pairs)
        _pair_earlier(enumerate(listed), own, unpaired, pairs)
        _pair_by_beginning(listed, free, pairs)
        _pair_in_order(listed, free, pairs)
        _pair_by_neighbours(listed, told, free, pairs)
        return [(item, pairs.get(position)) for position, item in enumerate(listed)]


@dataclass(frozen=True, slots=True)
class _Signs:
    mark: Hashable
    id: str
    position: int | None


_Test = Callable[[_Signs], tuple[Hashable, ...]]
_BY_CONTENT: tuple[_Test, ...] = (
    lambda signs: (signs.mark, signs.position),
    lambda signs: (signs.mark, signs.id),
    lambda signs: (signs.mark,),
)
_BY_NAME: tuple[_Test, ...] = (
    lambda signs: (signs.id or None, signs.position),
    lambda signs: (signs.id or None,),
    lambda signs: (signs.position,),
)


def _pair_by(
    test: _Test, listed: Sequence[Json], own: list[_Signs], free: dict[Told, _Signs], pairs: dict[int, Told]
) -> None:
    waiting: dict[Hashable, deque[Told]] = {}
    for told, signs in free.items():
        if None not in test(signs):
            waiting.setdefault((type_of(told.item), test(signs)), deque()).append(told)
    for position, item in enumerate(listed if waiting else ()):
        queue = None if position in pairs else waiting.get((type_of(item), test(own[position])))
        if queue and (call_key(queue[0].item) == call_key(item) or not are_different_calls(queue[0].item, item)):
            pairs[position] = told = queue.popleft()
            del free[told]


def _words_of(item: Json) -> str:
    return text_of(item) or "".join(SUMMARY.texts_in(item))


def _begins_as(item: Json, earlier: Json) -> bool:
    begun = _words_of(earlier).strip()
    return bool(begun) and _words_of(item).lstrip().startswith(begun)


def _pair_earlier(
    listed: Iterable[tuple[int, Json]],
    own: list[_Signs],
    earlier: dict[Hashable, deque[tuple[Told, Json]]],
    pairs: dict[int, Told],
) -> None:
    for position, item in listed:
        queue = earlier[own[position].mark]
        if position not in pairs and queue and not are_different_calls(queue[0][1], item):
            pairs[position] = queue.popleft()[0]


def _pass_over_joined(listed: Sequence[Json], free: dict[Told, _Signs], pairs: dict[int, Told]) -> None:
    """Some agents list as one message what they streamed as several."""
    pieces = [told for told in free if type_of(told.item) == "message" and text_of(told.item).strip()]
    if len(pieces) < 2:
        return
    joined = without_spaces("".join(text_of(told.item) for told in pieces))
    for position, item in enumerate(listed):
        if position not in pairs and type_of(item) == "message" and without_spaces(text_of(item)) == joined:
            pairs[position] = Told(item, None)
            for told in pieces:
                del free[told]
            return


def _pair_by_beginning(listed: Sequence[Json], free: dict[Told, _Signs], pairs: dict[int, Told]) -> None:
    """The text that was cut off may be listed under another id. A new holder also lacks an id that was replaced."""
    cut_off = {type_of(told.item): told for told in free if told.draft and type_of(told.item) in _SAYING}
    for position, item in enumerate(listed if cut_off else ()):
        told = None if position in pairs else cut_off.get(type_of(item))
        if told and _begins_as(item, told.item):
            pairs[position] = cut_off.pop(type_of(item))
            del free[told]


def _pair_in_order(listed: Sequence[Json], free: dict[Told, _Signs], pairs: dict[int, Told]) -> None:
    """A listing that leaves an item out shifts the rest. As many of a type on both sides are still the same ones."""
    sides: dict[str, tuple[list[int], list[Told]]] = defaultdict(lambda: ([], []))
    for position, item in enumerate(listed):
        if position not in pairs:
            sides[type_of(item)][0].append(position)
    for each in free:
        if each.place and (call_kind(each.item) or not call_key(each.item)):
            sides[type_of(each.item)][1].append(each)
    for left, told in sides.values():
        for position, each in zip(left, told, strict=True) if len(left) == len(told) else ():
            if not are_different_calls(each.item, listed[position]):
                pairs[position] = each
                del free[each]


def _pair_by_neighbours(
    listed: Sequence[Json], told: Sequence[Told], free: dict[Told, _Signs], pairs: dict[int, Told]
) -> None:
    """Words may change with their id. Between the same neighbours, or grown behind the same one, they are one item."""
    numbers = {each: number for number, each in enumerate(told)}
    known = [(position, numbers[each]) for position, each in sorted(pairs.items()) if each in numbers]
    for before, after in zip_longest([(-1, -1), *known], known):
        positions = range(before[0] + 1, after[0] if after else len(listed))
        earlier = told[before[1] + 1 : after[1] if after else None]
        is_enclosed = after and len(positions) == len(earlier)
        for position, each in zip(positions, earlier, strict=False):
            item = listed[position]
            is_open = position not in pairs and each in free and type_of(item) == type_of(each.item)
            if is_open and type_of(item) in _SAYING and (is_enclosed or _begins_as(item, each.item)):
                pairs[position] = each
                del free[each]
