"""The one policy for work that must wait out an outage of the store."""

from collections.abc import Awaitable, Callable

import tenacity

from proxy.store.database import StoreUnavailableError, T

_PAUSE = 0.25


async def until_available(work: Callable[[], Awaitable[T]], patience: float | None = None) -> T:
    """Run `work` again while the store is down, so it must be safe to repeat. Raises after `patience` seconds."""
    policy = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(StoreUnavailableError),
        wait=tenacity.wait_fixed(_PAUSE),
        stop=tenacity.stop_never if patience is None else tenacity.stop_after_delay(patience),
        reraise=True,
    )

    async def attempt() -> T:
        return await work()

    return await policy(attempt)
