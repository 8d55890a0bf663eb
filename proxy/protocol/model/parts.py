"""The kinds of text that an item can stream, and an item that is still streaming."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from proxy.protocol.model.items import CALL, output_text, string_at, type_of
from proxy.protocol.model.merging import merged
from proxy.protocol.model.suggestions import Holdback
from proxy.protocol.wire.jsonio import Json

MAX_PARTS = 10_000
# White space around a message's text, past which it is not compared.
_SLACK = 256

# Where the agent puts an item: the number of its lifecycle in the segment, and its `output_index`.
Place = tuple[int, int]


class TooManyError(Exception):
    """The agent passed a limit. The message names it."""


@dataclass(frozen=True, slots=True, eq=False)
class PartKind:
    type: str
    item_type: str
    text_events: str
    text_key: str = "text"
    list_key: str = "content"
    index_key: str = "content_index"
    part_events: str = "response.content_part"

    def index_in(self, event: Json) -> int:
        index = event.get(self.index_key)
        return index if type(index) is int else 0

    def texts_in(self, item: Json) -> list[str]:
        """Those of its parts that are not empty."""
        found = item.get(self.list_key)
        parts = found if isinstance(found, list) else [{self.text_key: found}]
        return [text for part in parts if isinstance(part, dict) and (text := string_at(part, self.text_key))]

    def part(self, text: str) -> Json:
        return output_text(text) if self is TEXT else {"type": self.type, self.text_key: text}


TEXT = PartKind("output_text", "message", "response.output_text")
REFUSAL = PartKind("refusal", "message", "response.refusal", text_key="refusal")
REASONING = PartKind("reasoning_text", "reasoning", "response.reasoning_text")
SUMMARY = PartKind(
    "summary_text",
    "reasoning",
    "response.reasoning_summary_text",
    list_key="summary",
    index_key="summary_index",
    part_events="response.reasoning_summary_part",
)
KINDS = (TEXT, REFUSAL, REASONING, SUMMARY)
# A part of any other type has no deltas, and passes as it came.
OTHER = PartKind("", "message", "")
BY_PART_TYPE = {kind.type: kind for kind in KINDS}
BY_DELTA_TYPE = {f"{kind.text_events}.delta": kind for kind in KINDS}
BY_DONE_TYPE = {f"{kind.text_events}.done": kind for kind in KINDS}
PART_ADDED_TYPES = {f"{kind.part_events}.added" for kind in KINDS}
PART_DONE_TYPES = {f"{kind.part_events}.done" for kind in KINDS}


def kind_of(part: Json) -> PartKind:
    return BY_PART_TYPE.get(string_at(part, "type"), OTHER)


@dataclass(slots=True)
class Part:
    kind: PartKind
    index: int
    pieces: list[str] = field(default_factory=list)
    annotations: list[Any] = field(default_factory=list)
    holdback: Holdback | None = None
    announced: bool = False
    # What the agent's events said of the part as a whole: when it was added, and when it was done.
    opening: Json = field(default_factory=dict)
    closing: Json = field(default_factory=dict)
    # The agent's own closing events wait for the finished item, whose text wins.
    agent_done_events: dict[str, Json] = field(default_factory=dict)

    @property
    def held(self) -> str:
        return self.holdback.held if self.holdback else ""

    @property
    def closing_text(self) -> str:
        return string_at(self.closing, self.kind.text_key)

    def as_json(self) -> Json:
        """The part as far as clients have seen it."""
        if self.kind is OTHER:
            return self.opening
        part = self.kind.part("".join(self.pieces))
        return part | {"annotations": list(self.annotations)} if self.annotations else part

    def as_told(self, with_annotations: bool) -> Json:
        """All that the agent has said of it."""
        streamed = {} if self.kind is OTHER else self.kind.part("".join(self.pieces) + self.held)
        if with_annotations and self.annotations:
            streamed["annotations"] = list(self.annotations)
        told = merged(self.opening, streamed)
        return merged(told, told | self.closing) if self.closing else told


@dataclass(slots=True, eq=False)
class Draft:
    """An open item. `item` is what clients were told of it, `received` what the agent said."""

    index: int
    item: Json
    received: Json
    place: Place | None = None
    # When the agent gave it a place among the others. Bare deltas give none.
    began: int = 0
    # The agent sent `added` for it.
    announced: bool = False
    # Its deltas have another id than it was announced with.
    ids_change: bool = False
    parts: dict[tuple[str, int], Part] = field(default_factory=dict)
    part_counts: dict[str, int] = field(default_factory=dict)
    # Streamed fields, such as a call's arguments: their pieces, and their values once they are whole.
    pieces: dict[str, list[str]] = field(default_factory=dict)
    whole: Json = field(default_factory=dict)

    @property
    def is_blank(self) -> bool:
        if self.pieces or len(self.parts) > 1:
            return False
        return not any(part.pieces or part.held or part.closing_text for part in self.parts.values())

    def part(self, kind: PartKind, index: int) -> Part:
        """The part that the agent calls `index`. Clients see parts numbered without gaps."""
        key = (kind.type, index)
        if key not in self.parts:
            if len(self.parts) >= MAX_PARTS:
                raise TooManyError(f"an item has more than the limit of {MAX_PARTS} parts")
            count = self.part_counts.get(kind.list_key, 0)
            self.parts[key] = Part(kind, count)
            self.part_counts[kind.list_key] = count + 1
        return self.parts[key]

    def as_shown(self) -> Json:
        return self.item | self._lists(Part.as_json)

    def as_told(self, with_annotations: bool = True) -> Json:
        """All that the agent has said of it."""
        if not (self.parts or self.pieces or self.whole):
            return self.received
        fields = merged({name: "".join(pieces) for name, pieces in self.pieces.items()}, self.whole)
        streamed = fields | self._lists(lambda part: part.as_told(with_annotations))
        return merged(self.received, self.received | streamed)

    def has_text(self, text: str) -> bool:
        """Whether this is the streamed text, apart from white space at its ends. It costs no more than `text`."""
        room = len(text) + _SLACK
        pieces = []
        for part in self.parts.values():
            for piece in chain(part.pieces or (part.closing_text,), (part.held,)) if part.kind is TEXT else ("",):
                room -= len(piece)
                pieces.append(piece)
                if room < 0 or len(pieces) > 2 * (len(text) + _SLACK):
                    return False
        return "".join(pieces).strip() == text

    def address(self, part: Part) -> Json:
        return {"item_id": self.item["id"], "output_index": self.index, part.kind.index_key: part.index}

    def _lists(self, view: Callable[[Part], Json]) -> Json:
        lists: dict[str, list[Json]] = {}
        for part in self.parts.values():
            lists.setdefault(part.kind.list_key, []).append(view(part))
        return lists


def blank_item(item_type: str, item_id: str) -> Json:
    if item_type == "message":
        return {"type": item_type, "id": item_id, "role": "assistant", "content": []}
    return {"type": item_type, "id": item_id, "summary": []}


def as_opened(shown: Json) -> Json:
    """An item as `response.output_item.added` shows it: parts arrive by their own events."""
    kind = type_of(shown)
    if kind == "message":
        return shown | {"status": "in_progress", "content": []}
    if kind == "reasoning":
        return shown | {"summary": [], "content": []}
    if kind == CALL:
        return shown | {"status": "in_progress", "arguments": string_at(shown, "arguments")}
    return shown
