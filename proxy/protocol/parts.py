"""The kinds of text that an item can stream, and an item that is still streaming."""

from dataclasses import dataclass, field
from typing import Any

from proxy.protocol.items import CALL, output_text, string_at, type_of
from proxy.protocol.jsonio import Json
from proxy.protocol.suggestions import Holdback


@dataclass(frozen=True, slots=True, eq=False)
class PartKind:
    type: str
    item_type: str
    text_events: str
    text_key: str = "text"
    list_key: str = "content"
    index_key: str = "content_index"
    part_events: str = "response.content_part"

    def part(self, text: str) -> Json:
        return output_text(text) if self is TEXT else {"type": self.type, self.text_key: text}


TEXT = PartKind("output_text", "message", "response.output_text")
KINDS = (
    TEXT,
    PartKind("refusal", "message", "response.refusal", text_key="refusal"),
    PartKind("reasoning_text", "reasoning", "response.reasoning_text"),
    PartKind(
        "summary_text",
        "reasoning",
        "response.reasoning_summary_text",
        list_key="summary",
        index_key="summary_index",
        part_events="response.reasoning_summary_part",
    ),
)
BY_PART_TYPE = {kind.type: kind for kind in KINDS}
BY_DELTA_TYPE = {f"{kind.text_events}.delta": kind for kind in KINDS}
BY_DONE_TYPE = {f"{kind.text_events}.done": kind for kind in KINDS}
PART_ADDED_TYPES = {f"{kind.part_events}.added" for kind in KINDS}
PART_DONE_TYPES = {f"{kind.part_events}.done" for kind in KINDS}


@dataclass(slots=True)
class Part:
    kind: PartKind
    index: int
    pieces: list[str] = field(default_factory=list)
    annotations: list[Any] = field(default_factory=list)
    holdback: Holdback | None = None
    announced: bool = False
    # The agent's own closing events wait for the finished item, whose text wins.
    agent_done_events: dict[str, Json] = field(default_factory=dict)

    @property
    def held(self) -> str:
        return self.holdback.held if self.holdback else ""

    def as_json(self, with_held: bool = False) -> Json:
        part = self.kind.part("".join(self.pieces) + (self.held if with_held else ""))
        return part | {"annotations": list(self.annotations)} if self.annotations else part


@dataclass(slots=True, eq=False)
class Draft:
    """An open item. `item` is what clients were told of it, `received` what the agent said."""

    index: int
    item: Json
    received: Json
    parts: dict[tuple[str, int], Part] = field(default_factory=dict)

    def part(self, kind: PartKind, index: int) -> Part:
        """The part that the agent calls `index`. Clients see parts numbered without gaps."""
        key = (kind.list_key, index)
        if key not in self.parts:
            self.parts[key] = Part(kind, sum(name == kind.list_key for name, _ in self.parts))
        return self.parts[key]

    def filled(self, base: Json, with_held: bool = False) -> Json:
        lists: dict[str, list[Json]] = {}
        for part in self.parts.values():
            lists.setdefault(part.kind.list_key, []).append(part.as_json(with_held))
        return base | lists

    def raw_text(self) -> str:
        return "".join("".join(part.pieces) + part.held for part in self.parts.values() if part.kind is TEXT)

    def address(self, part: Part) -> Json:
        return {"item_id": self.item["id"], "output_index": self.index, part.kind.index_key: part.index}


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
