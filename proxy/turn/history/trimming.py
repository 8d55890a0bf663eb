"""Shortens a history until its request fits."""

from collections.abc import Sequence

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import call_key, is_message, string_at, text_of
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.repair import Edit

MARK = "\n[trimmed by longtask-proxy: {} more characters]"
# Characters that each item keeps. A smaller floor applies only when the larger was not enough.
_FLOORS = (2000, 200, 0)


def trimmed(items: Sequence[Json], excess: int, opening_length: int) -> tuple[list[Json], list[Edit]] | None:
    """The history less at least `excess` bytes, oldest items first, or None if it cannot give that many."""
    candidates = [
        (position, item, _size(item))
        for position, item in enumerate(items[: _newest_step(items, opening_length)])
        if _has_text_output(item) or is_message(item, "assistant")
    ]
    for floor in _FLOORS:
        kept = list(items)
        edits = []
        missing = excess
        for position, item, size in candidates:
            shorter = _shortened(item, floor, missing) if size > floor else item
            if shorter is not item and (saved := size - _size(shorter)) > 0:
                kept[position] = shorter
                edits.append(("trimmed", call_key(item) or string_at(item, "id")))
                missing -= saved
            if missing <= 0:
                return kept, edits
    return None


def _newest_step(items: Sequence[Json], opening_length: int) -> int:
    """Where the last step starts. One from before the turn's question is old work like any other."""
    start = len(items)
    for position in range(len(items) - 1, -1, -1):
        item = items[position]
        if position < opening_length and is_message(item, "user"):
            break
        if call_kind(item):
            while position > 0 and call_kind(items[position - 1]):
                position -= 1
            return position
        if start == len(items) and (result_kind(item) or is_message(item, "assistant")):
            start = position
    return start


def _shortened(item: Json, floor: int, missing: int) -> Json:
    is_result = _has_text_output(item)
    text = jsonio.as_text(item.get("output")) if is_result else text_of(item)
    keep = max(floor, len(text) - missing - 2 * len(MARK))
    if keep >= len(text):
        return item
    text = text[:keep] + MARK.format(len(text) - keep)
    if is_result:
        return item | {"output": text}
    return item | {"content": text if isinstance(item["content"], str) else [{"type": "output_text", "text": text}]}


def _has_text_output(item: Json) -> bool:
    kind = result_kind(item)
    return kind is not None and kind.text_output


def _size(item: Json) -> int:
    return len(jsonio.dumps(item))
