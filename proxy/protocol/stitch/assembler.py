"""Puts each item of one segment together from all that the agent says of it, and hands it to the stitcher."""

from collections.abc import Hashable
from math import inf
from typing import Any

from proxy.protocol.model import calls, dialect, events, parts
from proxy.protocol.model.items import Entry, call_key, is_message, string_at, type_of
from proxy.protocol.model.merging import is_blank, merged
from proxy.protocol.model.parts import Draft, Part, PartKind, Place
from proxy.protocol.model.revisions import revision
from proxy.protocol.stitch.finished import FinishedItems
from proxy.protocol.stitch.listings import Listings, Told
from proxy.protocol.stitch.matching import MAX_OPEN_ITEMS, OpenItems, is_unfinished_call
from proxy.protocol.stitch.order import Order, announced_early, ranks_in
from proxy.protocol.stitch.progress import Progress
from proxy.protocol.stitch.steps import Steps
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire.jsonio import Json


class Assembler:
    """Owns what the agent has said of a segment's items, under the agent's own ids and indexes."""

    __slots__ = (
        "_begun",
        "_deferred",
        "_finished",
        "_in_lifecycle",
        "_indexes",
        "_lifecycle",
        "_listings",
        "_open",
        "_order",
        "_steps",
        "_stitcher",
        "_told",
        "_unclaimed",
        "checkpoint",
        "item_count",
    )

    def __init__(self, stitcher: Stitcher, steps: Steps) -> None:
        # The event that finished the checkpoint.
        self.checkpoint: Json | None = None
        self.item_count = 0
        self._stitcher = stitcher
        self._steps = steps
        self._open = OpenItems()
        self._listings = Listings()
        self._order = Order()
        self._lifecycle = 0
        self._in_lifecycle = False
        # The items that were opened, and those that were finished, since the last terminal event.
        self._begun: list[Draft] = []
        self._told: list[Told] = []
        self._finished = FinishedItems()
        # Calls that finished without arguments, name or call id. The terminal event may yet bring them.
        self._deferred: dict[Draft, Json] = {}
        # The agent's ids and places, and the `output_index` that each has for clients.
        self._indexes: dict[Hashable, int] = {}
        # What was streamed of items that were never announced, by type and id.
        self._unclaimed: dict[tuple[str, str], Draft] = {}

    def begin_lifecycle(self) -> None:
        self._lifecycle += 1
        self._in_lifecycle = True
        self._finished.begin_lifecycle()

    def delta(self, event: Json, kind: PartKind) -> Part | None:
        # Chat models send an empty chunk ahead of a call, and it is no message.
        if not event["delta"] and not self._named(kind.item_type, event):
            return None
        return self._stitcher.delta(self._draft_for(kind.item_type, event), kind, event)

    def annotation(self, event: Json) -> None:
        was_finished = self._finished.has("message", string_at(event, "item_id")) or self._place(event) in self._indexes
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
        if draft := self._named(kind.item_type, event):
            part = self._stitcher.part(draft, kind, event)
            said = {kind.text_key: string_at(event, kind.text_key)} if text_kind else event["part"]
            part.closing = merged(part.closing, said if kind is parts.OTHER else said | {"type": kind.type})
            part.agent_done_events[event["type"]] = event
        elif text_kind and (draft := self._unclaimed_draft(kind.item_type, event)):
            part = draft.part(kind, kind.index_in(event))
            part.closing = merged(part.closing, kind.part(string_at(event, kind.text_key)))

    def progress(self, event: Json, progress: Progress) -> None:
        draft = self._named(progress.item_type, event)
        if draft:
            _note_progress(draft, progress.field, event)
            self._stitcher.events.append(event | {"item_id": draft.item["id"], "output_index": draft.index})
            return
        if progress.field and (draft := self._unclaimed_draft(progress.item_type, event)):
            _note_progress(draft, progress.field, event)
        if not self._stitcher.hides_tools:
            self.carry(event)

    def carry(self, event: Any) -> None:
        """Pass on an event that clients would raise on, with the address that its item has for them."""
        if isinstance(event, dict):
            item_id = string_at(event, "item_id")
            place = self._place(event)
            found = (self._indexes.get(sign) for sign in ((item_id, place), place, item_id))
            if (index := next((each for each in found if each is not None), None)) is not None:
                if index < 0:
                    return
                address = {"output_index": index, "item_id": self._stitcher.output.items[index]["id"]}
                event = event | {key: value for key, value in address.items() if key in event}
        self._stitcher.events.append(events.carried(event))

    def item_added(self, event: Json) -> None:
        item = event["item"]
        place = self._place(event)
        # A result that does not name its call yet could be shown under the wrong one.
        if _is_hidden(item) or (calls.result_kind(item) and not call_key(item)):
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
        else:
            self._finish(draft, event, place, may_defer=self._in_lifecycle)

    def end_lifecycle(self, listed: list[Json]) -> None:
        """`listed` is the terminal event's `output`. It has the last word on each item."""
        drafts = self._stitcher.drafts
        still_open = [
            Told(self._as_told(each), each.place, rank=each.rank, draft=each)
            for each in self._begun
            if each.index in drafts
        ]
        told = self._told + still_open
        self._told = []
        self._begun = []
        pairs = self._listings.pair(listed, told)
        for item, earlier in pairs:
            if earlier and earlier.draft and earlier.draft in self._deferred:
                self._fill_deferred(earlier.draft, item)
        self._release_deferred()
        self._put_back_answer(pairs, told)
        for (item, earlier), rank in zip(pairs, ranks_in(pairs), strict=True):
            if earlier is None:
                self._finish_as_listed(self._open.closed_by(item, None), item, rank)
            elif earlier.draft is None:
                self._revise(earlier, item)
            elif earlier.draft.index in drafts:
                self._finish_as_listed(earlier.draft, item, rank if type_of(item) == "reasoning" else inf)
        self._told = []
        self._lifecycle += 1
        self._in_lifecycle = False

    def close(self, is_whole: bool) -> None:
        """In a segment that is whole, finished arguments or an announced result need no `done` event."""
        self._release_deferred()
        for draft in list(self._stitcher.drafts.values()) if is_whole else ():
            has_result = calls.result_kind(draft.received) and not is_blank(draft.received, "output")
            is_finished = has_result or (draft.whole and calls.call_kind(draft.received))
            if is_finished and draft.index in self._stitcher.drafts:
                self._finish_as_listed(draft, _as_completed(draft))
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

    def _unclaimed_draft(self, item_type: str, event: Json) -> Draft | None:
        sign = item_type, string_at(event, "item_id")
        if self._finished.has(*sign) or len(self._unclaimed) >= MAX_OPEN_ITEMS:
            return None
        return self._unclaimed.setdefault(sign, Draft(0, {}, {}))

    def _part_kind(self, event: Json) -> PartKind:
        """Agents give the parts of reasoning all sorts of types."""
        if event["type"].startswith(parts.SUMMARY.part_events):
            return parts.SUMMARY
        kind = parts.kind_of(event["part"])
        thought = self._named("reasoning", event) if kind in (parts.TEXT, parts.OTHER) else None
        is_thought = thought and event.get("item_id") and thought.received.get("id") == event["item_id"]
        return parts.REASONING if thought and is_thought and thought.place == self._place(event) else kind

    def _begin(self, item: Json, place: Place | None, agent_event: Json | None = None) -> Draft:
        draft = self._stitcher.begin(item, agent_event)
        draft.place = place
        self._open.add(draft)
        self._begun.append(draft)
        self._note_index(draft, place)
        return draft

    def _note_index(self, draft: Draft, place: Place | None) -> None:
        if item_id := string_at(draft.received, "id"):
            self._indexes[item_id] = draft.index
        if place:
            self._indexes[place] = self._indexes[item_id, place] = draft.index

    def _as_told(self, draft: Draft) -> Json:
        event = self._deferred.get(draft)
        return event["item"] if event else draft.as_told(with_annotations=False)

    def _finish_as_listed(self, draft: Draft | None, item: Json, rank: float = inf) -> None:
        self._finish(draft, {"type": events.ITEM_DONE, "item": item}, None, may_defer=False, rank=rank)
        self._told[-1].only_listed = True

    def _put_back_answer(self, pairs: list[tuple[Json, Told | None]], told: list[Told]) -> None:
        """Some agents announce their answer before all else. Their listing has it where it was written."""
        answer, ahead = announced_early(pairs, told)
        if answer is None:
            return
        answer.rank = ahead[-1].rank + 0.5
        if answer.draft:
            answer.draft.rank = answer.rank
        elif answer.entry and answer.entry.shown:
            answer_id = answer.entry.shown["id"]
            self._order.put_back(answer.rank, answer_id)
            self._stitcher.entries += [revision(each.entry, answer_id) for each in ahead if each.entry]

    def _fill_deferred(self, draft: Draft, listed: Json) -> None:
        event = self._deferred[draft]
        ids = {key: event["item"][key] for key in ("id", "call_id") if event["item"].get(key)}
        item = merged(event["item"], listed) | ids
        self._deferred[draft] = event | {"item": item if "call_id" in ids else self._stitcher.identify(draft, item)}

    def _finish(
        self, draft: Draft | None, event: Json, place: Place | None, may_defer: bool, rank: float = inf
    ) -> None:
        item = event["item"]
        # A result proves that its call is whole.
        if (call := self._open.call_of(item)) and not self._finished.awaits_result(call_key(item)):
            self._finish_as_listed(call, _as_completed(call))
            self._finished.note_proven(self._told[-1])
        if streamed := self._unclaimed.pop((type_of(item), string_at(item, "id")), None):
            event = event | {"item": merged(streamed.as_told(), item)}
        if draft:
            self._open.remove(draft)
            item = merged(draft.as_told(with_annotations=False), event["item"])
            # Servers refuse a history in which two items have one id.
            if draft.received.get("id") and self._indexes.get(string_at(item, "id"), draft.index) != draft.index:
                item = item | {"id": draft.received["id"]}
            event = event | {"item": self._stitcher.identify(draft, item)}
            if may_defer and is_unfinished_call(item):
                self._deferred[draft] = event
                return
        self._release_deferred()
        self._write(draft, event, place, rank)

    def _release_deferred(self) -> None:
        """They go out before any later item, so that the history keeps the agent's order."""
        if self._deferred:
            deferred = self._deferred
            self._deferred = {}
            for draft, event in deferred.items():
                self._write(draft, event, draft.place)

    def _write(self, draft: Draft | None, event: Json, place: Place | None, rank: float = inf) -> None:
        """`rank` is the place that a terminal event gives the item."""
        item = event["item"]
        told = Told(item, draft.place if draft and draft.place else place)
        self._told.append(told)
        self._finished.add(told)
        if type_of(item) == dialect.CHECKPOINT:
            self.checkpoint = event
        elif is_message(item, "user") and draft is None:
            self._stitcher.entries.append(Entry("output", None, item))
        elif draft or not _is_hidden(item):
            if draft is None:
                draft = self._stitcher.begin(item)
                self._note_index(draft, place)
            elif draft.announced or draft.place or type_of(item) == "reasoning":
                rank = min(rank, draft.rank)
            told.index = draft.index
            told.entry = self._stitcher.finish(draft, event, _for_history(item))
            # The history has the order that the agent gave its items. Where it gave none, that in which they finish.
            told.rank = min(rank, self._stitcher.item_count)
            if before := self._order.add(told.rank, draft.item["id"]):
                self._stitcher.entries.append(revision(told.entry, before))
            self.item_count += 1
            self._steps.finished(told.entry)

    def _revise(self, told: Told, item: Json) -> None:
        if told.entry:
            told.entry = self._stitcher.revise(told.index, told.entry, item)
            self._steps.revised(told.entry)


def _is_hidden(item: Json) -> bool:
    return type_of(item) in (dialect.CHECKPOINT, dialect.CHECKPOINT_REPLY) or is_message(item, "user")


def _for_history(item: Json) -> Json:
    """Servers refuse a message with no role or no content."""
    if type_of(item) != "message" or (item.get("role") and item.get("content") is not None):
        return item
    return item | {"role": item.get("role") or "assistant", "content": item.get("content") or []}


def _as_completed(draft: Draft) -> Json:
    return draft.as_told() | {"status": "completed"}


def _note_progress(draft: Draft, field: str, event: Json) -> None:
    if field and event["type"].endswith(".done"):
        draft.whole[field] = string_at(event, field)
        if name := string_at(event, "name"):
            draft.whole["name"] = name
    elif field:
        draft.pieces.setdefault(field, []).append(string_at(event, "delta"))
