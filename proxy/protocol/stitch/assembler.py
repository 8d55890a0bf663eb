"""Puts each item of one segment together from all that the agent says of it, and hands it to the stitcher."""

from collections.abc import Hashable
from itertools import count
from typing import Any

from proxy.protocol.model import calls, dialect, events, parts
from proxy.protocol.model.items import Entry, call_key, is_message, string_at, type_of, with_call_key
from proxy.protocol.model.merging import is_blank, merged
from proxy.protocol.model.parts import Draft, Part, PartKind, Place
from proxy.protocol.stitch.finished import FinishedItems
from proxy.protocol.stitch.listings import Listings, Told
from proxy.protocol.stitch.matching import MAX_OPEN_ITEMS, OpenItems, is_unfinished_call
from proxy.protocol.stitch.order import Order
from proxy.protocol.stitch.progress import Progress
from proxy.protocol.stitch.steps import Steps
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire.jsonio import Json


class Assembler:
    """Owns what the agent has said of a segment's items, under the agent's own ids and indexes."""

    def __init__(self, stitcher: Stitcher, steps: Steps) -> None:
        # The event that finished the checkpoint.
        self.checkpoint: Json | None = None
        self.item_count = 0
        self._stitcher = stitcher
        self._steps = steps
        self._open = OpenItems()
        self._listings = Listings()
        self._order = Order()
        self._clock = count(1)
        self._lifecycle = 0
        self.in_lifecycle = False
        # Since the last terminal event: the items that were finished, and those that were opened.
        self._told: list[Told] = []
        self._begun: dict[Draft, Told | None] = {}
        self._finished = FinishedItems()
        # Calls that finished without arguments, name or call id. The terminal event may yet bring them.
        self._deferred: dict[Draft, Json] = {}
        # The agent's ids and places, and the `output_index` that each has for clients.
        self._indexes: dict[Hashable, int] = {}
        # The call ids that calls were announced with, and those that they finished with instead.
        self._renamed: dict[str, str] = {}
        # Results that name no known call while one is open, which may yet finish with their call id.
        self._early_results: dict[str, Json] = {}
        # What was streamed of calls that were never announced, by type and id.
        self._unclaimed: dict[tuple[str, str], Draft] = {}

    def take_up(self, entries: list[Entry]) -> None:
        """Know the segment's stored items, and those that the stitcher has open, as if the agent had told of them."""
        indexes = {item["id"]: index for index, item in enumerate(self._stitcher.output.items)}
        for entry in entries:
            if entry.sent is None:
                continue
            now = next(self._clock)
            told = Told(entry.sent, None, began=now, ended=now)
            self._told.append(told)
            self._finished.add(told)
            if entry.shown:
                # A request for approval may be streamed under the agent's own id.
                told.index = indexes.get(entry.shown["id"], indexes.get(entry.sent.get("id"), 0))
                told.entry = entry
                self._stitcher.recall(told.index, entry.sent)
                self._order.add(told, has_own_index=False)
                self._steps.finished(entry)
                self.item_count += 1
        for draft in self._stitcher.drafts.values():
            draft.announced = True
            self._open.add(draft)
            self._begun[draft] = None

    def begin_lifecycle(self) -> None:
        self._lifecycle += 1
        self.in_lifecycle = True
        self._finished.begin_lifecycle()

    def delta(self, event: Json, kind: PartKind) -> Part | None:
        # Chat models send an empty chunk ahead of a call, and it is no message.
        if not event["delta"] and not self._named(kind.item_type, event):
            return None
        return self._stitcher.delta(self._draft_for(kind.item_type, event), kind, event)

    def annotation(self, event: Json) -> None:
        was_finished = (
            self._finished.named("message", string_at(event, "item_id")) or self._place(event) in self._indexes
        )
        # Clients raise on an annotation for a message that is closed.
        if was_finished and not self._named("message", event):
            self.carry(event)
        else:
            self._stitcher.annotation(self._draft_for("message", event), event)

    def part_added(self, event: Json) -> None:
        kind = self._part_kind(event)
        if kind is parts.OTHER and not self._named("message", event):
            self.carry(event)
        else:
            self._stitcher.part_added(self._draft_for(kind.item_type, event), kind, event)

    def part_done(self, event: Json, text_kind: PartKind | None = None) -> None:
        """The end of a part, or of its text if `text_kind` is given."""
        kind = text_kind or self._part_kind(event)
        said = {kind.text_key: string_at(event, kind.text_key)} if text_kind else event["part"]
        text = string_at(said, kind.text_key)
        draft = self._named(kind.item_type, event)
        # With no item events, a second end with other words is all that tells of a second item.
        part = draft.parts.get((kind.type, kind.index_in(event))) if draft and not draft.announced else None
        if draft and part and text and event["type"] in part.agent_done_events and part.closing_text not in ("", text):
            self._finish_unasked(draft, _as_completed(draft))
            draft = self._draft_for(kind.item_type, event)
        if draft is None and text and not self._was_told(kind, event, text):
            draft = self._draft_for(kind.item_type, event)
        if draft:
            draft.began = draft.began or next(self._clock)
            part = self._stitcher.part(draft, kind, event)
            part.closing = merged(part.closing, said if kind is parts.OTHER else said | {"type": kind.type})
            part.agent_done_events[event["type"]] = event

    def progress(self, event: Json, progress: Progress) -> None:
        sign = progress.item_type, string_at(event, "item_id")
        is_whole = progress.field and event["type"].endswith(".done")
        draft = self._named(progress.item_type, event)
        told = self._finished.named(*sign)
        deferred = next(reversed(self._deferred), None)
        if deferred and string_at(deferred.received, "id") != sign[1]:
            deferred = None
        # A call that has no name or no call id cannot be answered, so its events are only passed on.
        call = {"type": sign[0], "id": sign[1]} | {key: string_at(event, key) for key in ("name", "call_id")}
        if is_whole and all(call.values()) and not (draft or told or deferred):
            draft = self._begin(call, self._place(event))
        if draft:
            _note_progress(draft, progress.field, event)
            self._stitcher.events.append(event | {"item_id": draft.item["id"], "output_index": draft.index})
            return
        whole = {progress.field: string_at(event, progress.field)}
        if is_whole and deferred:
            self._fill_deferred(deferred, self._deferred[deferred]["item"] | whole)
        elif is_whole and told and told is self._finished.last and is_blank(told.item, progress.field):
            self._revise(told, whole)
        elif progress.field and not told and len(self._unclaimed) < MAX_OPEN_ITEMS:
            _note_progress(self._unclaimed.setdefault(sign, Draft(0, {}, {})), progress.field, event)
        self.carry(event)

    def carry(self, event: Any) -> None:
        """Pass on an event that clients would raise on, with the address that its item has for them."""
        if isinstance(event, dict):
            item_id = string_at(event, "item_id")
            place = self._place(event)
            found = (self._indexes.get(sign) for sign in ((item_id, place), place, item_id))
            if (index := next((each for each in found if each is not None), None)) is not None:
                address = {"output_index": index, "item_id": self._stitcher.output.items[index]["id"]}
                event = event | {key: value for key, value in address.items() if key in event}
        self._stitcher.events.append(events.carried(event))

    def item_added(self, event: Json) -> None:
        item = event["item"]
        place = self._place(event)
        # A result that does not name its call yet could be shown under the wrong one.
        if _is_no_output(item) or (calls.result_kind(item) and not call_key(item)):
            return
        if draft := self._open.announced_again(item, place):
            draft.received = merged(draft.received, item)
        else:
            draft = self._begin(item, place, event)
        draft.announced = True

    def item_done(self, event: Json) -> None:
        item = event["item"]
        place = self._place(event)
        draft = self._open.closed_by(item, place)
        if draft is None and (told := self._finished.repeated_by(item, place)):
            self._revise(told, item)
        elif draft is None and self._is_early(item):
            self._early_results[call_key(item)] = event
        else:
            self._release_results(item)
            self._finish(draft, event, place, may_defer=self.in_lifecycle)

    def end_lifecycle(self, listed: list[Json]) -> None:
        """`listed` is the terminal event's `output`."""
        last_words = self.take_listing(listed)
        self._listings.remember({each: each.item for each in self._told} | last_words)
        self._finished.end_lifecycle(self._told)
        self._told = []
        self._begun = {}
        self._lifecycle += 1
        self.in_lifecycle = False

    def take_listing(self, listed: list[Json]) -> dict[Told, Json]:
        """A listing has the last word on each of its items, until the next."""
        self._release_results()
        told = list(self._told)
        for draft in (each for each in self._begun if each.index in self._stitcher.drafts):
            said = self._deferred[draft]["item"] if draft in self._deferred else draft.as_told(with_annotations=False)
            told.append(Told(said, draft.place, draft=draft))
        pairs = self._listings.pair(listed, told)
        for item, earlier in pairs:
            if earlier and earlier.draft and earlier.draft in self._deferred:
                self._fill_deferred(earlier.draft, item)
        self._release_deferred()
        last_words = {self._take_listed(item, earlier): item for item, earlier in pairs}
        self._stitcher.entries += self._order.settle(list(last_words))
        return last_words

    def close(self, is_whole: bool) -> None:
        """In a segment that is whole, an item needs no `done` event if all that it says is there."""
        self._release_deferred()
        self._release_results()
        for draft in list(self._stitcher.drafts.values()) if is_whole else ():
            if _has_all(draft) and draft.index in self._stitcher.drafts:
                self._finish_unasked(draft, _as_completed(draft))
        self._stitcher.entries += self._order.settle(())
        self.item_count += len(self._stitcher.drafts)

    def begin_again(self) -> None:
        """The agent starts its run over, so nothing that it says next belongs to an item that it left open."""
        self.close(is_whole=False)
        self._stitcher.close_open_items("incomplete")
        self._steps.abandon_calls()
        self._open = OpenItems()
        self._finished = FinishedItems()
        self._lifecycle += 1
        self._unclaimed.clear()

    def _place(self, event: Json) -> Place | None:
        index = event.get("output_index")
        return (self._lifecycle, index) if type(index) is int else None

    def _named(self, item_type: str, event: Json) -> Draft | None:
        return self._open.named_by(item_type, string_at(event, "item_id"), self._place(event))

    def _draft_for(self, item_type: str, event: Json) -> Draft:
        return self._named(item_type, event) or self._begin(
            parts.blank_item(item_type, string_at(event, "item_id")), self._place(event)
        )

    def _was_told(self, kind: PartKind, event: Json, text: str) -> bool:
        """Whether the end of a text that names no open item is late for one, or names it by another id."""
        if (draft := self._open.newest(kind.item_type)) and text in kind.texts_in(draft.as_told()):
            return True
        if (last := self._finished.last) and text in kind.texts_in(last.item):
            return True
        told = self._finished.named(kind.item_type, string_at(event, "item_id"))
        if told is None:
            return False
        if not kind.texts_in(told.item) and not kind.index_in(event):
            self._revise(told, {kind.list_key: [kind.part(text)]})
            return True
        return text in kind.texts_in(told.item) or (told.place is not None and told.place == self._place(event))

    def _is_early(self, item: Json) -> bool:
        kind = calls.result_kind(item)
        key = call_key(item)
        is_known = self._finished.awaits_result(self._renamed.get(key, key)) or self._open.call_of(item)
        return bool(kind and key and self._open.newest(kind.type) and not is_known and key not in self._early_results)

    def _release_results(self, ahead_of: Json | None = None) -> None:
        """They wait only while the agent tells of calls."""
        for key in () if ahead_of and calls.call_kind(ahead_of) else list(self._early_results):
            if event := self._early_results.pop(key, None):
                self._finish(None, event, None)

    def _part_kind(self, event: Json) -> PartKind:
        """Agents give the parts of reasoning all sorts of types."""
        if event["type"].startswith(parts.SUMMARY.part_events):
            return parts.SUMMARY
        kind = parts.kind_of(event["part"])
        thought = self._named("reasoning", event) if kind in (parts.TEXT, parts.OTHER) else None
        is_thought = thought and event.get("item_id") and thought.received.get("id") == event["item_id"]
        return parts.REASONING if thought and is_thought and thought.place == self._place(event) else kind

    def _begin(self, item: Json, place: Place | None, agent_event: Json | None = None) -> Draft:
        self._release_results(item)
        draft = self._stitcher.begin(item, agent_event)
        draft.place = place
        if agent_event or place or type_of(item) == "reasoning":
            draft.began = next(self._clock)
        if streamed := self._unclaimed.pop((type_of(item), string_at(item, "id")), None):
            draft.pieces = streamed.pieces
            draft.whole = streamed.whole
        self._open.add(draft)
        self._begun[draft] = None
        self._note_index(draft, place)
        return draft

    def _note_index(self, draft: Draft, place: Place | None) -> None:
        if item_id := string_at(draft.received, "id"):
            self._indexes[item_id] = draft.index
        if place:
            self._indexes[place] = self._indexes[item_id, place] = draft.index

    def _finish_unasked(self, draft: Draft | None, item: Json) -> Told:
        """Without its `done` event, which may still follow."""
        told = self._finish(draft, {"type": events.ITEM_DONE, "item": item}, None)
        assert told
        told.awaits_done = True
        return told

    def _take_listed(self, item: Json, told: Told | None) -> Told:
        if told is None:
            told = self._finish_unasked(self._open.closed_by(item, None), item)
        elif told.draft is None:
            self._revise(told, item)
        else:
            told = self._begun.get(told.draft) or self._finish_unasked(told.draft, item)
        told.is_listed = True
        return told

    def _fill_deferred(self, draft: Draft, listed: Json) -> None:
        event = self._deferred[draft]
        ids = {key: event["item"][key] for key in ("id", "call_id") if event["item"].get(key)}
        item = merged(event["item"], listed) | ids
        self._deferred[draft] = event | {"item": item if "call_id" in ids else self._stitcher.identify(draft, item)}

    def _finish(self, draft: Draft | None, event: Json, place: Place | None, may_defer: bool = False) -> Told | None:
        item = event["item"]
        key = call_key(item)
        if calls.result_kind(item) and not self._finished.awaits_result(key):
            # A result proves that its call is whole.
            if call := self._open.call_of(item):
                self._finished.note_proven(self._finish_unasked(call, _as_completed(call)))
            elif key in self._renamed:
                item = with_call_key(item, self._renamed.pop(key))
                event = event | {"item": item}
        if streamed := self._unclaimed.pop((type_of(item), string_at(item, "id")), None):
            event = event | {"item": merged(streamed.as_told(), item)}
        if draft:
            self._open.remove(draft)
            item = merged(draft.as_told(with_annotations=False), event["item"])
            # Servers refuse a history in which two items have one id.
            if draft.received.get("id") and self._indexes.get(string_at(item, "id"), draft.index) != draft.index:
                item = item | {"id": draft.received["id"]}
            if calls.call_kind(item) and call_key(draft.received) != call_key(item):
                self._renamed[call_key(draft.received)] = call_key(item)
            event = event | {"item": self._stitcher.identify(draft, item)}
            if may_defer and is_unfinished_call(item):
                self._deferred[draft] = event
                return None
        self._release_deferred()
        told = self._write(draft, event, place)
        if result := self._early_results.pop(call_key(item), None):
            self._finish(None, result, None)
        return told

    def _release_deferred(self) -> None:
        """They go out before any later item, so that the history keeps the agent's order."""
        for draft in list(self._deferred):
            self._write(draft, self._deferred.pop(draft), draft.place)

    def _write(self, draft: Draft | None, event: Json, place: Place | None) -> Told:
        item = event["item"]
        now = next(self._clock)
        told = Told(item, draft.place if draft and draft.place else place, began=now, ended=now)
        has_own_index = not self._finished.is_taken(told.place)
        self._told.append(told)
        self._finished.add(told)
        if type_of(item) == dialect.CHECKPOINT:
            self.checkpoint = event
        elif is_message(item, "user") and draft is None:
            self._stitcher.entries.append(Entry("output", None, item))
        elif draft or not _is_no_output(item):
            if draft is None:
                draft = self._stitcher.begin(item)
                self._note_index(draft, place)
            else:
                self._begun[draft] = told
                told.began = draft.began or now
            told.index = draft.index
            told.entry = self._stitcher.finish(draft, event, _for_history(item))
            self._stitcher.entries += self._order.add(told, has_own_index)
            self.item_count += 1
            self._steps.finished(told.entry)
        return told

    def _revise(self, told: Told, item: Json) -> None:
        if told.entry:
            told.entry = self._stitcher.revise(told.index, told.entry, item)
            self._steps.revised(told.entry)


def _is_no_output(item: Json) -> bool:
    return type_of(item) in (dialect.CHECKPOINT, dialect.CHECKPOINT_REPLY) or is_message(item, "user")


def _for_history(item: Json) -> Json:
    """Servers refuse a message with no role or no content."""
    if type_of(item) != "message" or (item.get("role") and item.get("content") is not None):
        return item
    return item | {"role": item.get("role") or "assistant", "content": item.get("content") or []}


def _has_all(draft: Draft) -> bool:
    if calls.result_kind(draft.received):
        return not is_blank(draft.received, "output")
    if calls.call_kind(draft.received):
        return bool(draft.whole)
    return bool(draft.parts) and all(part.closing_text for part in draft.parts.values())


def _as_completed(draft: Draft) -> Json:
    item = draft.as_told() | {"status": "completed"}
    return item | {"id": draft.item["id"]} if item.get("id") == "" else item


def _note_progress(draft: Draft, field: str, event: Json) -> None:
    if field and event["type"].endswith(".done"):
        draft.whole[field] = string_at(event, field)
        if name := string_at(event, "name"):
            draft.whole["name"] = name
    elif field:
        draft.pieces.setdefault(field, []).append(string_at(event, "delta"))
