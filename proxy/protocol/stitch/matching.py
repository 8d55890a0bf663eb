"""Which item an agent's event is about. Ids change and repeat, and indexes may be absent, so all signs are weighed."""

from collections import OrderedDict
from collections.abc import Hashable
from itertools import islice

from proxy.protocol.model import calls
from proxy.protocol.model.items import APPROVAL_REQUEST, call_key, string_at, text_of, type_of
from proxy.protocol.model.merging import is_blank, is_empty
from proxy.protocol.model.parts import Draft, Place, TooManyError
from proxy.protocol.wire.jsonio import Json

MAX_OPEN_ITEMS = 50_000
# How many of the newest open messages a finished one is compared with, when nothing else names it.
_LOOK_BACK = 16


def are_different_calls(one: Json, other: Json) -> bool:
    """Whether two calls or results differ in more than a call id, which alone may have been written anew."""
    kind = calls.call_kind(one) or calls.result_kind(one)
    keys = ("name", kind.payload, "output") if kind else ()
    return any(not is_blank(one, key) and not is_blank(other, key) and one[key] != other[key] for key in keys)


def is_unfinished_call(item: Json) -> bool:
    kind = calls.call_kind(item)
    needed = ("call_id", kind.payload, "name" if kind.named else "") if kind else ()
    return any(is_empty(item.get(key)) for key in needed if key)


class OpenItems:
    """The drafts of one segment, under every sign by which a later event may name them."""

    def __init__(self) -> None:
        self._by_sign: dict[Hashable, OrderedDict[Draft, None]] = {}
        self._signs: dict[Draft, list[Hashable]] = {}

    def add(self, draft: Draft) -> None:
        if len(self._signs) >= MAX_OPEN_ITEMS:
            raise TooManyError(f"more than the limit of {MAX_OPEN_ITEMS} items are open at once")
        kind = type_of(draft.received)
        item_id = string_at(draft.received, "id")
        key = call_key(draft.received)
        self._signs[draft] = [kind, *_signs(kind, item_id, draft.place, key)]
        for sign in self._signs[draft]:
            self._by_sign.setdefault(sign, OrderedDict())[draft] = None

    def remove(self, draft: Draft) -> None:
        for sign in self._signs.pop(draft, ()):
            del self._by_sign[sign][draft]
            if not self._by_sign[sign]:
                del self._by_sign[sign]

    def named_by(self, kind: str, item_id: str, place: Place | None) -> Draft | None:
        """The draft that an event inside an item, such as a delta, belongs to."""
        if place and (draft := self.newest((kind, "both", item_id, place)) or self.newest((kind, "place", place))):
            return draft
        draft = self.newest((kind, "id", item_id) if item_id else kind)
        if draft:
            # An agent that announces its items would have announced another. For the rest, a new index is a new item.
            return None if place and draft.place and not draft.announced else draft
        draft = self.newest(kind)
        if draft and draft.announced and (draft.is_blank or draft.ids_change) and not (place and draft.place):
            draft.ids_change = True
            return draft
        return None

    def call_of(self, result: Json) -> Draft | None:
        kind = calls.result_kind(result)
        key = call_key(result)
        return self.newest((kind.type, "call", key)) if kind and key else None

    def announced_again(self, item: Json, place: Place | None) -> Draft | None:
        """The draft that an `added` event is late for, or repeats."""
        draft = self.newest((type_of(item), "both", string_at(item, "id"), place)) if place else None
        if draft is None or call_key(draft.received) != call_key(item) or are_different_calls(draft.received, item):
            return None
        return draft if draft.is_blank or not draft.announced else None

    def closed_by(self, item: Json, place: Place | None) -> Draft | None:
        """The draft that a finished item closes."""
        kind = type_of(item)
        item_id = string_at(item, "id")
        key = call_key(item)
        if kind not in self._by_sign:
            return None
        oldest = (next(iter(self._by_sign.get(sign, ())), None) for sign in _signs(kind, item_id, place, key))
        named = [draft for draft in dict.fromkeys(oldest) if draft and _may_close(draft, item, place)]
        newest = list(islice(reversed(self._by_sign[kind]), _LOOK_BACK))
        # Where the signs disagree, or there are none, a message is known by its text.
        if kind == "message" and len(named) != 1:
            text = text_of(item).strip()
            # An empty text tells nothing, so it does not overrule a sign.
            candidates = (named if text else []) if named else newest[::-1]
            if draft := next((each for each in candidates if each.has_text(text)), None):
                return draft
        if named:
            return named[0]
        only = newest[0]
        if len(newest) > 1 or not _may_close(only, item, place):
            return None
        is_nameless = not item_id or not only.received.get("id")
        awaits_it = only.announced and not (place and only.place)
        if calls.call_kind(item) or calls.result_kind(item):
            return only if awaits_it or (is_nameless and not (key and call_key(only.received))) else None
        # Another message may come whole while this one streams.
        may_be_another = kind == "message" and bool(text_of(item)) and not (only.is_blank or only.ids_change)
        return only if is_nameless or (awaits_it and not may_be_another) else None

    def newest(self, sign: Hashable) -> Draft | None:
        drafts = self._by_sign.get(sign)
        return next(reversed(drafts)) if drafts else None


def _signs(kind: str, item_id: str, place: Place | None, key: str) -> list[Hashable]:
    """Strongest first. An approval's key is only its id."""
    signs: list[Hashable] = []
    if key and kind != APPROVAL_REQUEST:
        signs += [(kind, "call at", key, place), (kind, "call of", key, item_id), (kind, "call", key)]
    if place:
        signs += [(kind, "both", item_id, place), (kind, "place", place)]
    if item_id:
        signs.append((kind, "id", item_id))
    return signs


def _may_close(draft: Draft, item: Json, place: Place | None) -> bool:
    told = call_key(draft.received)
    key = call_key(item)
    if not told or not key or told == key:
        return True
    is_elsewhere = place and draft.place and place != draft.place
    return not is_elsewhere and not are_different_calls(draft.received, item)
