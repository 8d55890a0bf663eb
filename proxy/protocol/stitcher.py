"""Writes the items of every segment into one well-formed stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from proxy.protocol import events, parts, suggestions
from proxy.protocol.ids import Ids
from proxy.protocol.items import (
    APPROVAL_REQUEST,
    CALL,
    Entry,
    annotation_for_clients,
    call_key,
    for_clients,
    string_at,
    text_of,
    type_of,
)
from proxy.protocol.jsonio import Json
from proxy.protocol.output import Output
from proxy.protocol.parts import Draft, Part, PartKind

_ID_KEYS = ("id", "call_id", "approval_request_id")
# How many of the newest open items a finished one is compared with, when its id matches none.
_LOOK_BACK = 64


@dataclass(frozen=True, slots=True)
class Style:
    full: bool = True
    next_actions: bool = False
    keep_approval_ids: bool = True


class Stitcher:
    """Takes an agent's item events. What clients get collects in `events`, what is kept in `entries`."""

    __slots__ = ("_ids", "_keep", "_open", "_style", "entries", "events", "output", "suggestions")

    def __init__(self, ids: Ids, output: Output, style: Style, keep: Callable[[list[Entry]], None]) -> None:
        self.output = output
        self.events: list[Json] = []
        self.entries: list[Entry] = []
        self.suggestions: list[str] | None = None
        self._ids = ids
        self._keep = keep
        self._style = style
        self._open: dict[tuple[str, str], list[Draft]] = {}
        for item in output.items:
            ids.reserve(item)

    def take(self) -> tuple[list[Json], Sequence[Entry]]:
        """The events and entries since the last call. The entries also go to `keep`, for the history."""
        events, self.events = self.events, []
        if not self.entries:
            return events, ()
        entries, self.entries = self.entries, []
        self._keep(entries)
        return events, entries

    def delta(self, event: Json, kind: PartKind) -> Part:
        draft, part = self._locate(event, kind)
        text = event["delta"]
        if part.holdback is not None:
            text = event["delta"] = part.holdback.feed(text)
            # On a bare stream, the first delta is all that tells of its item.
            if not text and (self._style.full or part.pieces):
                return part
        part.pieces.append(text)
        event["item_id"] = draft.item["id"]
        event["output_index"] = draft.index
        event[kind.index_key] = part.index
        self.events.append(event)
        return part

    def annotation(self, event: Json) -> None:
        draft, part = self._locate(event, parts.TEXT)
        annotation = annotation_for_clients(event["annotation"])
        position = {"annotation_index": len(part.annotations), "annotation": annotation}
        self.events.append(event | draft.address(part) | position)
        part.annotations.append(annotation)

    def part_added(self, event: Json, kind: PartKind) -> None:
        self._announce(*self._locate(event, kind), event)

    def part_done(self, event: Json, kind: PartKind) -> None:
        if self.draft_of(kind.item_type, event):
            self._locate(event, kind)[1].agent_done_events[event["type"]] = event

    def item_added(self, event: Json) -> None:
        self._begin(event["item"], event)

    def item_progress(self, event: Json) -> None:
        """A Responses API event about an open item, such as a call's arguments."""
        item_id = string_at(event, "item_id")
        drafts = (each for each in reversed(self.output.drafts.values()) if each.received.get("id") == item_id)
        if draft := next(drafts, None):
            self.events.append(event | {"item_id": draft.item["id"], "output_index": draft.index})
        else:
            self.events.append(events.carried(event))

    def item_done(self, event: Json) -> Entry:
        item = event["item"]
        return self._finish(self._matching(item) or self._begin(item, None), event, sent=item)

    def close_open_items(self, status: str) -> None:
        """End a segment. Streamed text goes into the history; half a call would not be valid there."""
        for draft in list(self.output.drafts.values()):
            item = draft.filled(draft.received, with_held=True) | {"status": status}
            has_text = type_of(item) == "message" and bool(text_of(item))
            if not has_text:
                item["status"] = "incomplete"
            sent = item | {"id": string_at(item, "id") or draft.item["id"], "status": "completed"}
            self._finish(draft, {"type": events.ITEM_DONE, "item": item}, sent if has_text else None)
        self._open.clear()
        self._ids.abandon_open_calls()

    def draft_of(self, item_type: str, event: Json) -> Draft | None:
        item_id = event.get("item_id")
        if item_id and type(item_id) is str:
            drafts = self._open.get((item_type, item_id))
            return drafts[-1] if drafts else None
        return next((each for each in reversed(self.output.drafts.values()) if each.item["type"] == item_type), None)

    def _locate(self, event: Json, kind: PartKind) -> tuple[Draft, Part]:
        draft = self.draft_of(kind.item_type, event) or self._begin(
            parts.blank_item(kind.item_type, string_at(event, "item_id")), None
        )
        index = event.get(kind.index_key)
        if type(index) is not int:
            index = 0
        part = draft.parts.get((kind.list_key, index))
        if part is None:
            part = draft.part(kind, index)
            if self._style.next_actions and kind is parts.TEXT:
                part.holdback = suggestions.Holdback()
            if self._style.full:
                self._announce(draft, part, {})
        return draft, part

    def _announce(self, draft: Draft, part: Part, agent_event: Json) -> None:
        if not part.announced:
            part.announced = True
            added = {"type": f"{part.kind.part_events}.added", "part": part.kind.part("")}
            self.events.append(agent_event | added | draft.address(part))

    def _begin(self, item: Json, agent_event: Json | None) -> Draft:
        opened = parts.as_opened(for_clients(item, self._ids.assign(item)))
        draft = self.output.open(opened, item)
        self._open.setdefault((type_of(item), string_at(item, "id")), []).append(draft)
        if agent_event or self._style.full:
            added = {"type": events.ITEM_ADDED, "output_index": draft.index, "item": self._as_streamed(opened, item)}
            self.events.append((agent_event or {}) | added)
        return draft

    def _matching(self, item: Json) -> Draft | None:
        """The open item that a finished one closes: by id, else a message by its text."""
        kind, item_id = type_of(item), string_at(item, "id")
        if drafts := self._open.get((kind, item_id)):
            return next((each for each in drafts if call_key(each.received) == call_key(item)), drafts[0])
        newest = islice(reversed(self.output.drafts.values()), _LOOK_BACK)
        candidates = [each for each in newest if each.item["type"] == kind][::-1]
        if kind == CALL:
            return next((each for each in candidates if call_key(each.received) == call_key(item)), None)
        text = text_of(item).strip()
        same_text = (each for each in candidates if kind == "message" and each.raw_text().strip() == text)
        nameless = (each for each in candidates if not item_id or not each.received.get("id"))
        return next(same_text, None) or (next(nameless, None) if len(candidates) == 1 else None)

    def _finish(self, draft: Draft, event: Json, sent: Json | None) -> Entry:
        item = event["item"]
        shown = for_clients(item, {key: draft.item[key] for key in _ID_KEYS if key in draft.item})
        had_block = self._style.next_actions and type_of(item) == "message" and self._take_suggestions(shown)
        for part in draft.parts.values():
            self._close_part(draft, part, shown, had_block)
        key = (draft.item["type"], string_at(draft.received, "id"))
        if draft in self._open.get(key, ()):
            self._open[key].remove(draft)
            if not self._open[key]:
                del self._open[key]
        streamed = self._as_streamed(shown, item)
        self.output.finish(draft.index, streamed)
        self.events.append(event | {"output_index": draft.index, "item": streamed})
        entry = Entry("output", shown, sent)
        self.entries.append(entry)
        return entry

    def _as_streamed(self, shown: Json, received: Json) -> Json:
        if self._style.keep_approval_ids and type_of(received) == APPROVAL_REQUEST and call_key(received):
            return shown | {"id": received["id"]}
        return shown

    def _take_suggestions(self, message: Json) -> bool:
        last = message["content"][-1]
        found = None
        if last.get("type") == "output_text":
            last["text"], found = suggestions.split(last["text"])
        self.suggestions = found or []
        return found is not None

    def _close_part(self, draft: Draft, part: Part, shown: Json, had_block: bool) -> None:
        kind, address = part.kind, draft.address(part)
        is_last = part is next(reversed(draft.parts.values()))
        if part.held and not (is_last and (had_block or suggestions.split(part.held)[1] is not None)):
            self.events.append({"type": f"{kind.text_events}.delta", **address, "delta": part.held})
            part.pieces.append(part.held)
        final = _part_at(shown.get(kind.list_key), part) or part.as_json()
        if part.annotations and not final.get("annotations"):
            final["annotations"] = part.annotations
        for event_type, content in (
            (f"{kind.text_events}.done", {kind.text_key: string_at(final, kind.text_key)}),
            (f"{kind.part_events}.done", {"part": final}),
        ):
            if self._style.full or event_type in part.agent_done_events:
                self.events.append(part.agent_done_events.get(event_type, {"type": event_type}) | address | content)


def _part_at(finished: Any, part: Part) -> Json | None:
    found = finished[part.index] if isinstance(finished, list) and part.index < len(finished) else None
    return found if isinstance(found, dict) and found.get("type") == part.kind.type else None
