"""Writes the items of every segment into one well-formed stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from proxy.protocol.model import calls, events, parts, suggestions
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.items import (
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
from proxy.protocol.model.merging import merged, substance
from proxy.protocol.model.output import Output
from proxy.protocol.model.parts import Draft, Part, PartKind
from proxy.protocol.model.revisions import revision
from proxy.protocol.wire.jsonio import Json

_ID_KEYS = ("id", "call_id", "approval_request_id")


@dataclass(frozen=True, slots=True)
class Style:
    next_actions: bool
    keep_approval_ids: bool
    # A message that came whole is also given as deltas, for apps that show nothing else.
    fills_deltas: bool


class Stitcher:
    """Owns a turn's items as the log has them. It collects in `events`, and what is kept in `entries`."""

    def __init__(self, ids: Ids, output: Output, style: Style, keep: Callable[[list[Entry]], None]) -> None:
        self.output = output
        self.events: list[Json] = []
        self.entries: list[Entry] = []
        self.suggestions: list[str] | None = None
        self._ids = ids
        self._keep = keep
        self._style = style
        self.fills_deltas = style.fills_deltas
        self._last_message = -1
        self.drafts = output.drafts
        for item in output.items:
            ids.reserve(item)

    def take(self) -> tuple[list[Json], Sequence[Entry]]:
        """The events and entries since the last call. The entries also go to `keep`, for the history."""
        events = self.events
        self.events = []
        if not self.entries:
            return events, ()
        entries = self.entries
        self.entries = []
        self._keep(entries)
        return events, entries

    def begin(self, item: Json, agent_event: Json | None = None) -> Draft:
        opened = parts.as_opened(for_clients(item, self._ids.assign(item)))
        if agent_event and type_of(item) == CALL and item.get("arguments") is None:
            opened["arguments"] = ""
        draft = self.output.open(opened, item)
        added = {"type": events.ITEM_ADDED, "output_index": draft.index, "item": self._as_streamed(opened, item)}
        self.events.append((agent_event or events.MADE_UP) | added)
        return draft

    def delta(self, draft: Draft, kind: PartKind, event: Json) -> Part:
        part = self.part(draft, kind, event)
        text = event["delta"]
        if part.holdback is not None:
            text = event["delta"] = part.holdback.feed(text)
            if not text:
                return part
        part.pieces.append(text)
        event["item_id"] = draft.item["id"]
        event["output_index"] = draft.index
        event[kind.index_key] = part.index
        self.events.append(event)
        return part

    def annotation(self, draft: Draft, event: Json) -> None:
        part = self.part(draft, parts.TEXT, event)
        annotation = annotation_for_clients(event["annotation"])
        position = {"annotation_index": len(part.annotations), "annotation": annotation}
        self.events.append(event | draft.address(part) | position)
        part.annotations.append(annotation)

    def part_added(self, draft: Draft, kind: PartKind, event: Json) -> None:
        part = self.part(draft, kind, event, announce=False)
        part.opening = event["part"]
        self._announce(draft, part, event)

    def part(self, draft: Draft, kind: PartKind, event: Json, announce: bool = True) -> Part:
        """The part that an event is about. It is opened if it is new."""
        index = kind.index_in(event)
        part = draft.parts.get((kind.type, index))
        if part is None:
            part = draft.part(kind, index)
            if self._style.next_actions and kind is parts.TEXT:
                part.holdback = suggestions.Holdback()
            if kind is parts.OTHER:
                part.opening = event["part"]
            if announce:
                self._announce(draft, part, events.MADE_UP)
        return part

    def identify(self, draft: Draft, finished: Json) -> Json:
        """Clients keep the ids that an item was announced with, so replies to it must be led to those."""
        told = call_key(draft.received)
        if told == call_key(finished):
            return finished
        if type_of(finished) == APPROVAL_REQUEST and self._style.keep_approval_ids:
            return finished | {"id": told or draft.item["id"]}
        self._ids.expect_instead(draft.received, finished, draft.item)
        return finished

    def finish(self, draft: Draft, event: Json, sent: Json | None) -> Entry:
        item = event["item"]
        shown = for_clients(item, {key: draft.item[key] for key in _ID_KEYS if key in draft.item})
        had_block = False
        if self._style.next_actions and type_of(item) == "message":
            self._last_message = draft.index
            had_block = self._take_suggestions(shown, draft.index)
        if self.fills_deltas and type_of(item) == "message":
            self._fill_deltas(draft, shown)
        for part in draft.parts.values():
            self._close_part(draft, part, shown, had_block)
        streamed = self._as_streamed(shown, item)
        self.output.finish(draft.index, streamed)
        self.events.append(event | {"output_index": draft.index, "item": streamed})
        entry = Entry("output", shown, sent)
        self.entries.append(entry)
        return entry

    def revise(self, index: int, entry: Entry, told_again: Json) -> Entry:
        """Take in a later word on a finished item. A second `done` would make clients run a call twice."""
        assert entry.shown is not None and entry.sent is not None
        if told_again == entry.sent:
            return entry
        statuses = (None, "in_progress", entry.shown.get("status", "completed"))
        news = {key: value for key, value in told_again.items() if key not in _ID_KEYS}
        if news.get("status") in statuses:
            news.pop("status", None)
        sent = merged(entry.sent, entry.sent | news)
        shown = for_clients(sent, {key: entry.shown[key] for key in _ID_KEYS if key in entry.shown})
        if self._style.next_actions and type_of(sent) == "message":
            self._take_suggestions(shown, index)
        shown = merged(entry.shown, shown)
        if substance(shown) == substance(entry.shown):
            return entry
        streamed = self._as_streamed(shown, sent)
        self.output.finish(index, streamed)
        self.events.append(events.notice(events.ITEM_REVISED, output_index=index, item=streamed))
        self.entries.append(revision(entry := Entry("output", shown, sent)))
        return entry

    def recall(self, index: int, item: Json) -> None:
        """Another holder finished this item, and only the agent's own form of it still has its suggestions."""
        if self._style.next_actions and type_of(item) == "message":
            self._last_message = index
            self._take_suggestions(for_clients(item, {}), index)

    def close_open_items(self, status: str) -> None:
        """End a segment. Streamed text goes into the history; half a call would not be valid there."""
        for draft in list(self.drafts.values()):
            item = draft.as_told() | {"status": status}
            has_text = type_of(item) == "message" and (text_of(item) or parts.REFUSAL.texts_in(item))
            if not has_text:
                item["status"] = "incomplete"
            if calls.call_kind(item) is calls.FUNCTION:
                item.setdefault("arguments", "")
            sent = item | {"id": string_at(item, "id") or draft.item["id"], "status": "completed"}
            self.finish(draft, {"type": events.ITEM_DONE, "item": item}, sent if has_text else None)
        self._ids.abandon_open_calls()

    def _fill_deltas(self, draft: Draft, message: Json) -> None:
        """Give as deltas whatever the message says beyond those that it has had."""
        listed = takewhile(lambda part: parts.kind_of(part) is parts.TEXT, message["content"][: parts.MAX_PARTS])
        texts = [string_at(part, "text") for part in listed]
        streamed = {key: part for (_, key), part in draft.parts.items() if part.kind is parts.TEXT}
        had = "".join(piece for part in streamed.values() for piece in part.pieces)
        if not "".join(texts).startswith(had):
            return
        keys = {part.index: key for key, part in streamed.items()}
        for index, text in enumerate(texts):
            event = {"type": "response.output_text.delta", "content_index": keys.get(index, index)}
            rest = text[len(had) :]
            had = had[len(text) :]
            if rest:
                # The message is whole, and its suggestions are taken out, so nothing is held back any more.
                self.part(draft, parts.TEXT, event).holdback = None
                self.delta(draft, parts.TEXT, event | {"delta": rest})

    def _announce(self, draft: Draft, part: Part, agent_event: Json) -> None:
        if not part.announced:
            part.announced = True
            blank = part.opening if part.kind is parts.OTHER else part.opening | part.kind.part("")
            added = {"type": f"{part.kind.part_events}.added", "part": blank}
            self.events.append(agent_event | added | draft.address(part))

    def _as_streamed(self, shown: Json, received: Json) -> Json:
        if self._style.keep_approval_ids and type_of(received) == APPROVAL_REQUEST and call_key(received):
            return shown | {"id": received["id"]}
        return shown

    def _take_suggestions(self, message: Json, index: int) -> bool:
        last = message["content"][-1]
        found = None
        if last.get("type") == "output_text":
            last["text"], found = suggestions.split(last["text"])
        if index == self._last_message:
            self.suggestions = found or []
        return found is not None

    def _close_part(self, draft: Draft, part: Part, shown: Json, had_block: bool) -> None:
        kind = part.kind
        address = draft.address(part)
        is_last = part is next(reversed(draft.parts.values()))
        if part.held and not (is_last and (had_block or suggestions.split(part.held)[1] is not None)):
            self.events.append({"type": f"{kind.text_events}.delta", **address, "delta": part.held})
            part.pieces.append(part.held)
        final = _part_at(shown.get(kind.list_key), part) or part.as_json()
        if part.annotations and not final.get("annotations"):
            final["annotations"] = part.annotations
        closings: dict[str, Json] = {f"{kind.part_events}.done": {"part": final}}
        if kind is not parts.OTHER:
            closings = {f"{kind.text_events}.done": {kind.text_key: string_at(final, kind.text_key)}} | closings
        for event_type, content in closings.items():
            said = part.agent_done_events.get(event_type) or events.MADE_UP | {"type": event_type}
            self.events.append(said | address | content)


def _part_at(finished: object, part: Part) -> Json | None:
    found = finished[part.index] if isinstance(finished, list) and part.index < len(finished) else None
    return found if isinstance(found, dict) and parts.kind_of(found) is part.kind else None
