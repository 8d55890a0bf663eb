"""Input that the agent cannot take is left out of later turns, so that it fails no turn but its own."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.protocol import jsonio
from proxy.protocol.calls import result_kind
from proxy.protocol.history import Edit
from proxy.protocol.items import Entry, call_key, string_at, type_of
from proxy.protocol.jsonio import Json

NOTE = "[left out by longtask-proxy: {} bytes, too large for the agent]"
# No smaller item is taken for the cause of a refusal. The bar is higher for one that the agent had begun work on.
_SUSPECT_BYTES = 2**11
_SUSPECT_BYTES_ONCE_TAKEN = 2**16


def without_refused(earlier: Sequence[Entry]) -> tuple[list[Entry], list[Edit]]:
    """Each turn that failed for its size loses the largest items of its input. A note keeps the place of each."""
    entries, edits = list(earlier), []
    # The inputs since the agent last said anything, and those that it was answering then.
    untaken: dict[int, int] = {}
    taken: dict[int, int] = {}
    for position, entry in enumerate(earlier):
        if entry.kind == "input" and entry.sent and can_be_left_out(entry.sent):
            untaken[position] = 0
        elif entry.kind == "output" and untaken:
            taken, untaken = untaken, {}
        elif entry.kind == "failure" and entry.shown and entry.shown["failure"]["code"] == "request_too_large":
            sizes, floor = (untaken, _SUSPECT_BYTES) if untaken else (taken, _SUSPECT_BYTES_ONCE_TAKEN)
            sizes |= {at: size_of(earlier[at].sent) for at, size in sizes.items() if not size}
            floor = max(floor, max(sizes.values(), default=0) // 4)
            for at in [at for at, size in sizes.items() if size >= floor]:
                entries[at] = replace(earlier[at], sent=note_for(earlier[at].sent or {}, sizes.pop(at)))
                edits.append(edit_for(earlier[at]))
    return entries, edits


def may_be_refused(entries: Sequence[Entry]) -> bool:
    return any(size_of(entry.sent) >= _SUSPECT_BYTES for entry in entries)


def can_be_left_out(item: Json) -> bool:
    kind = result_kind(item)
    return kind.text_output if kind else type_of(item) == "message"


def note_for(item: Json, size: int) -> Json:
    note = NOTE.format(size)
    return item | {"output": note} if result_kind(item) else {"role": item.get("role") or "assistant", "content": note}


def edit_for(entry: Entry) -> Edit:
    return "left_out", call_key(entry.sent or {}) or string_at(entry.shown or {}, "id")


def size_of(item: Json | None) -> int:
    return len(jsonio.dumps(item))
