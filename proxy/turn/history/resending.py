"""Items of a client's input that are not new: references to stored items, and items that it sends again."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import takewhile

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    Entry,
    call_key,
    is_message,
    string_at,
    text_of,
    type_of,
)
from proxy.protocol.wire.jsonio import Json, as_text
from proxy.turn.model.errors import RequestError


def is_reference(item: Json) -> bool:
    """The API lets a reference leave out its type."""
    kind = item.get("type")
    return kind == "item_reference" or (kind is None and item.keys() <= {"id", "type"} and _is_an_id(item.get("id")))


def _is_an_id(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()


def referenced_ids(items: Sequence[Json]) -> list[str]:
    return list(dict.fromkeys(string_at(item, "id") for item in items if is_reference(item)))


def resolved(items: Sequence[Json], referenced: Mapping[str, Entry]) -> list[Json]:
    found = (referenced.get(string_at(item, "id")) if is_reference(item) else None for item in items)
    return [entry.shown if entry and entry.shown else item for item, entry in zip(items, found, strict=True)]


def ambiguous(item_id: str) -> RequestError:
    message = f"The agent gave the id {item_id!r} to several items. Send the item itself in place of the reference."
    return RequestError("invalid_request", message, "input")


def with_reused_items(items: Sequence[Json], made: Mapping[str, Sequence[tuple[str, Json]]]) -> list[Json]:
    """The input with the item itself for each reference to an id that several turns gave out.

    `made` has each such item with the question of its turn. The question before the reference chooses among them.
    """
    whole = []
    question = None
    for item in items:
        question = text_of(item) if is_message(item, "user") else question
        if is_reference(item) and (found := made.get(string_at(item, "id"))):
            fitting = [each for asked, each in found if asked == question] or [each for _, each in found]
            if any(each != fitting[0] for each in fitting):
                raise ambiguous(item["id"])
            item = fitting[0]
        whole.append(item)
    return whole


def resent(items: Sequence[Json], earlier: Sequence[Entry]) -> set[int]:
    """The positions of the items that the history already has.

    People repeat themselves, so equal text proves nothing alone. It takes a call, a result or an id of the agent's.
    What follows the last such item of the agent's is new.
    """
    if not earlier or all(item.get("role") == "user" for item in items):
        return set()
    kinds = set(map(type_of, items))
    known: Counter[Hashable] = Counter()
    named: set[Hashable] = set()
    answered: set[str] = set()
    for entry in earlier:
        if entry.shown and entry.sent and type_of(entry.shown) in kinds:
            content = _content(entry.shown)
            known[content] += 1
            named.add((entry.shown["id"], content))
            if type_of(entry.shown) != "message" and not call_key(entry.shown):
                # Some clients take the ids off.
                known[_content(entry.shown | {"id": ""})] += 1
            elif type_of(entry.shown) == APPROVAL_REQUEST and entry.sent.get("id") != entry.shown["id"]:
                # Clients that answer approvals themselves know them by the agent's id.
                known[_content(entry.sent)] += 1
            elif result_kind(entry.shown):
                answered.add(call_key(entry.shown))
    # A call that was answered, and now comes with another result, is a new call with an old id.
    reused = {call_key(item) for item in items if result_kind(item) and not known[_content(item)]} & answered
    new_answers = _new_answers(items, earlier)
    found = []
    is_proven = False
    for position, item in enumerate(items):
        content = _content(item)
        if known[content] > 0 and position not in new_answers and not (call_kind(item) and call_key(item) in reused):
            known[content] -= 1
            found.append(position)
        if item.get("role") != "user":
            is_proven |= position in found[-1:] if call_key(item) else (string_at(item, "id"), content) in named
    while found and items[found[-1]].get("role") == "user":
        found.pop()
    return set(found) if is_proven else set()


def _new_answers(items: Sequence[Json], earlier: Sequence[Entry]) -> set[int]:
    """An agent may ask again under an old id. An answer at the input's end is then for the new request."""
    is_open: dict[str, bool] = {}
    for item in (item for entry in earlier for item in (entry.shown, entry.sent) if item):
        if type_of(item) in (APPROVAL_REQUEST, APPROVAL_RESPONSE):
            is_open[call_key(item)] = type_of(item) == APPROVAL_REQUEST
    backwards = reversed(list(enumerate(items)))
    last = takewhile(lambda each: type_of(each[1]) == APPROVAL_RESPONSE or is_message(each[1], "user"), backwards)
    return {position for position, item in last if is_open.get(call_key(item))}


def _content(item: Json) -> Hashable:
    """What stays the same when a client stores an item and sends it back."""
    kind = type_of(item)
    if kind == "message":
        return kind, as_text(item.get("role") or "assistant"), text_of(item)
    if kind == APPROVAL_RESPONSE:
        return kind, call_key(item), bool(item.get("approve"))
    if result_kind(item):
        return kind, call_key(item), as_text(item.get("output"))
    return kind, call_key(item) or string_at(item, "id"), string_at(item, "name")
