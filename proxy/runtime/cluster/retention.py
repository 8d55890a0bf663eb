"""The chores that delete what has outlived its time."""

import time

from proxy.runtime.context import Context
from proxy.runtime.timings import POLL_EVERY, UNSTORED_GRACE
from proxy.store import usage


def start_retention(context: Context) -> None:
    keep = context.settings.store
    retention = context.store.retention

    async def sweep() -> None:
        context.store.entries.forget_old()
        now = time.time()
        await retention.sweep(now - keep.keep_events, now - keep.keep_turns)

    async def drop_unstored() -> None:
        if context.health.up_for >= UNSTORED_GRACE:
            await retention.drop_unstored(time.time() - UNSTORED_GRACE, UNSTORED_GRACE)

    context.tasks.repeat(sweep, min(60, keep.keep_events / 2, keep.keep_turns / 2))
    context.tasks.repeat(drop_unstored, 1)
    context.tasks.repeat(retention.scrub, 5)
    context.tasks.repeat(lambda: usage.add_up(context.store.database, time.time()), 5)
    context.tasks.repeat(context.store.doubts.settle_all, POLL_EVERY)
