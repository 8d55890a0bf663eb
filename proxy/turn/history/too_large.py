"""Input that the agent cannot take is left out of later turns, so that it fails no turn but its own."""

import re
from collections.abc import Sequence
from dataclasses import replace

from proxy.protocol.model.calls import result_kind
from proxy.protocol.model.items import Entry, call_key, is_message, string_at, type_of, user_message
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.repair import Edit

NOTE = "[left out by longtask-proxy: {} bytes, too large for the agent]"
REFUSED_NOTE = "[left out by longtask-proxy: the agent refused this]"
_ABOUT_A_FILE = re.compile(r"(\b|_)(image|file|pdf|base64)", re.IGNORECASE)
_ABOUT_THE_WORDS = re.compile(r"content[ _](filter|policy|management)|invalid_prompt|guardrail", re.IGNORECASE)
# No smaller item is taken for the cause of a refusal. The bar is higher for one that the agent had begun work on.
_SUSPECT_BYTES = 2**11
_SUSPECT_BYTES_ONCE_TAKEN = 2**16


def without_refused(earlier: Sequence[Entry]) -> tuple[list[Entry], list[Edit]]:
    """Each turn that failed for its size loses the largest items of its input. A note keeps the place of each.

    So it is with a file or with words that the agent rejected before it had said anything.
    """
    entries = list(earlier)
    edits = []
    # The inputs since the agent last said anything, and those that it was answering then.
    untaken: dict[int, int] = {}
    taken: dict[int, int] = {}
    for position, entry in enumerate(earlier):
        if entry.kind == "input" and entry.sent and can_be_left_out(entry.sent):
            untaken[position] = 0
        elif entry.kind == "output" and untaken:
            taken = untaken
            untaken = {}
        elif entry.kind == "failure" and entry.shown and entry.shown["failure"]["code"] == "request_too_large":
            sizes, floor = (untaken, _SUSPECT_BYTES) if untaken else (taken, _SUSPECT_BYTES_ONCE_TAKEN)
            sizes |= {at: size_of(earlier[at].sent) for at, size in sizes.items() if not size}
            floor = max(floor, max(sizes.values(), default=0) // 4)
            for at in [at for at, size in sizes.items() if size >= floor]:
                entries[at] = replace(earlier[at], sent=note_for(earlier[at].sent or {}, sizes.pop(at)))
                edits.append(edit_for(earlier[at]))
        elif entry.kind == "failure" and entry.shown and entry.shown["failure"]["code"] == "agent_request_rejected":
            for at in untaken:
                if (rest := _less_rejected(entries[at].sent or {}, entry.shown["failure"]["detail"])) is not None:
                    entries[at] = replace(earlier[at], sent=rest)
                    edits.append(edit_for(earlier[at]))
            untaken = {}
            taken = {}
    return entries, edits


def _less_rejected(item: Json, detail: str) -> Json | None:
    """A user's message without what the agent's refusal blames, or None if it blames nothing in it."""
    if not is_message(item, "user"):
        return None
    if _ABOUT_THE_WORDS.search(detail):
        return user_message(REFUSED_NOTE)
    parts = item["content"] if isinstance(item.get("content"), list) else []
    words = [part for part in parts if isinstance(part, dict) and "text" in part]
    if len(words) == len(parts) or not _ABOUT_A_FILE.search(detail):
        return None
    return user_message([*words, {"type": "input_text", "text": REFUSED_NOTE}])


def may_be_refused(entries: Sequence[Entry]) -> bool:
    return any(size_of(entry.sent) >= _SUSPECT_BYTES for entry in entries)


def can_be_left_out(item: Json) -> bool:
    kind = result_kind(item)
    return kind.text_output if kind else type_of(item) == "message"


def note_for(item: Json, size: int) -> Json:
    note = NOTE.format(size)
    if result_kind(item):
        return item | {"output": note}
    return {"type": "message", "role": item.get("role") or "assistant", "content": note}


def edit_for(entry: Entry) -> Edit:
    return "left_out", call_key(entry.sent or {}) or string_at(entry.shown or {}, "id")


def size_of(item: Json | None) -> int:
    return len(jsonio.dumps(item))
