"""Entries are stored as their items finish, and never rewritten. A revision corrects one, or moves it."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json

T = TypeVar("T")


def revision(entry: Entry, before: str | None = None) -> Entry:
    """It is no item of the transcript. With `before`, the entry moves ahead of the item with that id."""
    assert entry.shown is not None
    record = {"id": entry.shown["id"], "shown": entry.shown, "sent": entry.sent}
    return Entry("revision", None, record | {"before": before} if before else record)


def with_revisions(entries: Iterable[Entry]) -> list[Entry]:
    """The entries with each revision carried out."""
    kept: Revisable[Entry] = Revisable([])
    for entry in entries:
        if entry.kind != "revision":
            kept.append(entry, entry)
        elif entry.sent:
            kept.revise(entry.sent, Entry("output", entry.sent["shown"], entry.sent["sent"]))
    return kept.values


class Revisable(Generic[T]):
    """Owns a list with a value for each entry, and knows where those of the agent's items are."""

    def __init__(self, values: list[T]) -> None:
        self.values = values
        self._ids = [""] * len(values)
        self._positions: dict[str, int] = {}

    def append(self, entry: Entry, value: T) -> None:
        item_id = entry.shown["id"] if entry.kind == "output" and entry.shown else ""
        self._positions[item_id] = len(self.values)
        self._ids.append(item_id)
        self.values.append(value)

    def revise(self, record: Json, value: T) -> None:
        """A user may have deleted either of the items that it names."""
        if (position := self._positions.get(record["id"])) is None:
            return
        self.values[position] = value
        if "before" in record and (target := self._positions.get(record["before"], position)) < position:
            self.values.insert(target, self.values.pop(position))
            self._ids.insert(target, self._ids.pop(position))
            self._positions.update(zip(self._ids[target:], range(target, len(self._ids)), strict=True))
