"""A turn's output as a fold of the events that clients get."""

from proxy.protocol.model import events, parts
from proxy.protocol.model.items import for_clients, type_of
from proxy.protocol.model.parts import Draft, Part, PartKind
from proxy.protocol.wire.jsonio import Json


class Output:
    """Owns a turn's items as clients have them, and the drafts of those that are still open."""

    def __init__(self) -> None:
        self.items: list[Json] = []
        self.drafts: dict[int, Draft] = {}

    def open(self, item: Json, received: Json) -> Draft:
        draft = self.drafts[len(self.items)] = Draft(len(self.items), item, received)
        self.items.append(item)
        return draft

    def finish(self, index: int, item: Json) -> None:
        if draft := self.drafts.pop(index, None):
            # The assembler knows the draft until its segment ends, and deltas take many times the room of their text.
            draft.parts.clear()
            draft.pieces.clear()
        self.items[index : index + 1] = [item]

    def snapshot(self) -> list[Json]:
        items = list(self.items)
        for index, draft in self.drafts.items():
            item = draft.as_shown()
            items[index] = for_clients(item, {}) | {"status": "in_progress"} if type_of(item) == "message" else item
        return items

    def apply(self, event: Json) -> None:
        """Take in an event from the turn's own log, in either the full or the bare form."""
        kind = event["type"]
        if kind in parts.BY_DELTA_TYPE:
            self._part(event, parts.BY_DELTA_TYPE[kind]).pieces.append(event["delta"])
        elif kind == events.ITEM_DONE:
            self.finish(event["output_index"], event["item"])
        elif kind == events.ITEM_ADDED:
            self.open(event["item"], event["item"])
        elif kind in parts.PART_ADDED_TYPES:
            part = self._part(event, parts.kind_of(event["part"]))
            part.announced = True
            part.opening = event["part"]
        elif kind == events.ANNOTATION:
            self._part(event, parts.TEXT).annotations.append(event["annotation"])
        elif kind == "keepalive" and (news := event.get("longtask", {})).get("event") == events.ITEM_REVISED:
            self.finish(news["output_index"], news["item"])

    def _part(self, event: Json, kind: PartKind) -> Part:
        draft = self.drafts.get(event["output_index"])
        if draft is None:
            item = parts.blank_item(kind.item_type, event["item_id"])
            draft = self.open(item, item)
        return draft.part(kind, event[kind.index_key])
