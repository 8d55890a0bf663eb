"""However many read a large value at once, it is in memory once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic
from weakref import WeakValueDictionary

from proxy.store.database import T

LARGE_BYTES = 2**20


class Shared(Generic[T]):
    """Remembers a value only while a reader still has it. No reader may change it."""

    def __init__(self) -> None:
        self._values: WeakValueDictionary[Hashable, T] = WeakValueDictionary()
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: Hashable, load: Callable[[], Awaitable[T]]) -> T:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if (value := self._values.get(key)) is None:
                value = self._values[key] = await load()
            return value
