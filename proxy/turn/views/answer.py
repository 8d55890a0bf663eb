"""Tells a turn's answer from what the agent said on its way there."""

from collections.abc import Sequence

from proxy.protocol.model import dialect
from proxy.protocol.model.chat_content import BLANK_LINE, words_of
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import is_message, string_at, text_of, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import calls_left_in
from proxy.turn.model.record import Turn

FINAL = "final_answer"
COMMENTARY = "commentary"


def asks_for_json(body: Json) -> bool:
    match body:
        case {"text": {"format": {"type": "json_schema" | "json_object"}}}:
            return True
    return False


def is_own(item: Json) -> bool:
    return string_at(item, "id").startswith(OWN_PREFIX)


def is_marker(item: Json) -> bool:
    return type_of(item) == "message" and dialect.is_agent_marker(text_of(item))


def with_phases(turn: Turn, items: Sequence[Json]) -> list[Json]:
    """While the turn runs, a message that no work has followed yet has no phase."""
    start = len(items) if turn.ended and not has_answer(turn, items) else _start_of_answer(turn, items)
    phased = list(items)
    for at, item in enumerate(items):
        if not is_message(item, "assistant") or item.get("phase") or item.get("status") == "in_progress":
            continue
        if (at < start or is_marker(item)) and not is_own(item):
            phased[at] = item | {"phase": COMMENTARY}
        elif turn.ended:
            phased[at] = item | {"phase": FINAL}
    return phased


def has_answer(turn: Turn, items: Sequence[Json]) -> bool:
    """Whether the agent came to its last words. Its output limit cuts them short, as it would any model's."""
    if turn.failure:
        return turn.failure.code == "agent_output_limit_exceeded"
    return turn.ended and not (turn.pending or calls_left_in(turn.request, {"status": turn.state, "output": items}))


def without_commentary(turn: Turn, phased: Sequence[Json]) -> Sequence[Json]:
    """If the turn has `answer_only`. What an agent calls final may still break off."""
    if not turn.request.options.answer_only:
        return phased
    finals = [FINAL] if has_answer(turn, phased) else []
    return [item for item in phased if type_of(item) != "message" or is_own(item) or item.get("phase") in finals]


def text_in(turn: Turn, phased: Sequence[Json]) -> str | None:
    if turn.failure or not has_answer(turn, phased):
        return None
    return BLANK_LINE.join(filter(None, (words_of(item) for item in phased if item.get("phase") == FINAL))) or None


def _start_of_answer(turn: Turn, items: Sequence[Json]) -> int:
    """The answer is the last run of messages, unless a tool follows it. A JSON document is one message."""
    has_words = False
    for at in range(len(items) - 1, -1, -1):
        item = items[at]
        kind = type_of(item)
        if is_own(item) or kind == "image_generation_call":
            continue
        if kind not in ("message", "reasoning"):
            return at + 1
        is_break = kind == "reasoning" or is_marker(item)
        was_cut = item.get("status") == "incomplete" or item.get("id") == turn.went_on_after
        if has_words and (is_break or was_cut or asks_for_json(turn.request.body)):
            return at + 1
        has_words = has_words or (not is_break and bool(words_of(item)))
    return 0
