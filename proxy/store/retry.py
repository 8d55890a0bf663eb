"""The one policy for work that must wait out an outage of the store."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from proxy.store.database import StoreUnavailableError, T

_PAUSE = 0.25


async def until_available(work: Callable[[], Awaitable[T]], patience: float = math.inf) -> T:
    """Run `work` again while the store is down, so it must be safe to repeat. Raises after `patience` seconds."""
    give_up_at = time.monotonic() + patience
    while True:
        try:
            return await work()
        except StoreUnavailableError:
            if time.monotonic() >= give_up_at:
                raise
        await asyncio.sleep(_PAUSE)
