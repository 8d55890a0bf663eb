"""A mapping that forgets, so that the simulator can run for days."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

Value = TypeVar("Value")


class BoundedMap(Generic[Value]):
    """Drops the least recently used entries once their sizes add up to more than the budget."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._used = 0
        self._entries: OrderedDict[str, tuple[Value, int]] = OrderedDict()

    def get(self, key: str) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: str, value: Value, size: int = 1) -> None:
        self.discard(key)
        self._entries[key] = (value, size)
        self._used += size
        while self._used > self._budget and len(self._entries) > 1:
            self.discard(next(iter(self._entries)))

    def discard(self, key: str) -> None:
        if key in self._entries:
            self._used -= self._entries.pop(key)[1]

    def items(self) -> Iterator[tuple[str, Value]]:
        return ((key, value) for key, (value, _) in self._entries.items())
