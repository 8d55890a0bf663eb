"""Entries are stored as their items finish, and never rewritten. A revision corrects one, or moves it."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter
from typing import Generic, TypeVar

from proxy.protocol.items import Entry
from proxy.protocol.jsonio import Json

# How many finished items a late one may move ahead of. Each move costs that many steps.
MAX_OVERTAKEN = 256

T = TypeVar("T")


def revision(entry: Entry, before: str | None = None) -> Entry:
    """It is no item of the transcript. With `before`, the entry moves ahead of the item with that id."""
    assert entry.shown is not None
    record = {"id": entry.shown["id"], "shown": entry.shown, "sent": entry.sent}
    return Entry("revision", None, record | {"before": before} if before else record)


def is_move(entry: Entry) -> bool:
    return entry.kind == "revision" and "before" in (entry.sent or ())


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

    __slots__ = ("_ids", "_positions", "values")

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


class Order:
    """Owns the ids of a segment's newest finished items, in the order in which the agent began them."""

    __slots__ = ("_finished",)

    def __init__(self) -> None:
        self._finished: list[tuple[float, str]] = []

    def add(self, rank: float, item_id: str) -> str | None:
        """Gives the id of the item that this one belongs ahead of, if it finished late."""
        finished = self._finished
        position = bisect_right(finished, rank, key=itemgetter(0))
        before = finished[position][1] if position < len(finished) else None
        finished.insert(position, (rank, item_id))
        del finished[:-MAX_OVERTAKEN]
        return before

    def put_back(self, rank: float, item_id: str) -> None:
        self._finished = [each for each in self._finished if each[1] != item_id]
        self.add(rank, item_id)
