"""Which of the items that a terminal event lists are those that the stream has already told of."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from proxy.protocol.model.calls import call_kind
from proxy.protocol.model.items import APPROVAL_REQUEST, Entry, call_key, string_at, text_of, type_of
from proxy.protocol.model.merging import substance
from proxy.protocol.model.parts import Draft, Place
from proxy.protocol.stitch.matching import are_different_calls
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json


@dataclass(slots=True, eq=False)
class Told:
    """An item that the agent has told of in this lifecycle. It has a draft while it is open, then an entry."""

    item: Json
    place: Place | None
    index: int = 0
    rank: float = 0
    draft: Draft | None = None
    entry: Entry | None = None
    # The terminal event finished it, so its `done` may still follow.
    only_listed: bool = False


def mark_of(item: Json) -> Hashable:
    """What an item is known by when its id and index are of no use."""
    kind = type_of(item)
    if kind != APPROVAL_REQUEST and (key := call_key(item)):
        return kind, key
    if kind in ("message", "reasoning") and (text := text_of(item) or text_of({"content": item.get("summary")})):
        return kind, text.strip()
    rest = {key: value for key, value in item.items() if key not in ("id", "status", "role")}
    return kind, hash(jsonio.dumps(sorted(substance(rest).items())))


class Listings:
    """Owns the marks of the items of a segment's earlier lifecycles."""

    __slots__ = ("_earlier", "_unmarked")

    def __init__(self) -> None:
        self._earlier: Counter[Hashable] = Counter()
        self._unmarked: list[Json] = []

    def pair(self, listed: Sequence[Json], told: Sequence[Told]) -> list[tuple[Json, Told | None]]:
        """Each listed item with its earlier telling, if any. Those of an earlier lifecycle are left out."""
        if not listed:
            self._unmarked += [each.item for each in told]
            return []
        self._earlier.update(map(mark_of, self._unmarked))
        own = [_Signs(mark_of(item), string_at(item, "id"), position) for position, item in enumerate(listed)]
        free = {
            each: _Signs(mark_of(each.item), string_at(each.item, "id"), each.place[1] if each.place else None)
            for each in told
        }
        pairs: dict[int, Told | None] = {}
        for test in _BY_CONTENT:
            _pair_by(test, listed, own, free, pairs)
        # Some agents list the items of all their lifecycles so far.
        seen: Counter[Hashable] = Counter()
        for position, signs in enumerate(own):
            if position not in pairs and seen[signs.mark] < self._earlier[signs.mark]:
                seen[signs.mark] += 1
                pairs[position] = None
        _pass_over_joined(listed, free, pairs)
        for test in _BY_NAME:
            _pair_by(test, listed, own, free, pairs)
        _pair_in_order(listed, free, pairs)
        found = [(item, pairs.get(position)) for position, item in enumerate(listed) if pairs.get(position, True)]
        self._unmarked = [item for item, _ in found] + [each.item for each in free]
        return found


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
    test: _Test, listed: Sequence[Json], own: list[_Signs], free: dict[Told, _Signs], pairs: dict[int, Told | None]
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


def _pass_over_joined(listed: Sequence[Json], free: dict[Told, _Signs], pairs: dict[int, Told | None]) -> None:
    """Some agents list as one message what they streamed as several."""
    pieces = [told for told in free if type_of(told.item) == "message" and text_of(told.item).strip()]
    if len(pieces) < 2:
        return
    joined = "".join("".join(text_of(told.item) for told in pieces).split())
    for position, item in enumerate(listed):
        if position not in pairs and type_of(item) == "message" and "".join(text_of(item).split()) == joined:
            pairs[position] = None
            for told in pieces:
                del free[told]
            return


def _pair_in_order(listed: Sequence[Json], free: dict[Told, _Signs], pairs: dict[int, Told | None]) -> None:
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
