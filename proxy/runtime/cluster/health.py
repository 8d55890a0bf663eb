"""Whether this instance can reach its store, and since when."""

import contextlib
import time
from collections.abc import Iterator

from proxy.logs import logger
from proxy.store.database import StoreUnavailableError

# The lease is renewed more often than this, so a longer gap means that the instance itself was frozen.
_LONGEST_GAP = 5


class StoreHealth:
    """The store counts as down while any of the activities that probe it fails."""

    def __init__(self) -> None:
        self._failing: dict[str, str] = {}
        self._changed_at = self._last_success = time.monotonic()

    @property
    def problem(self) -> str | None:
        return next(iter(self._failing.values()), None)

    @property
    def down_for(self) -> float:
        return time.monotonic() - self._changed_at if self._failing else 0.0

    @property
    def up_for(self) -> float:
        now = time.monotonic()
        return 0.0 if self._failing or now - self._last_success > _LONGEST_GAP else now - self._changed_at

    @contextlib.contextmanager
    def probing(self, activity: str) -> Iterator[None]:
        try:
            yield
        except StoreUnavailableError as error:
            if not self._failing:
                self._changed_at = time.monotonic()
                logger.error("store_down", cause=str(error))
            self._failing[activity] = str(error)
            raise
        now = time.monotonic()
        if self._failing.pop(activity, None) and not self._failing:
            self._changed_at = now
            logger.info("store_up")
        elif not self._failing and now - self._last_success > _LONGEST_GAP:
            self._changed_at = now
        self._last_success = now
