"""Finds the turn that a repeated request began: by its idempotency key, or as an SDK's retry."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Container
from dataclasses import replace

from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller, digest
from proxy.runtime.instance import Instance
from proxy.store import TurnStore
from proxy.store.database import StoreUnavailableError
from proxy.store.records import Stored
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules.retries import START_RETRIED_WITHIN

# Called just before a reply goes out. What it gives then tells whether that arrived.
Receipt = Callable[[], Awaitable[bool]]


def as_callers(caller: Caller, ask: Ask) -> Ask:
    """Several people may be one owner. Unless a key of their own says more, their credential tells them apart."""
    credential = caller.credential
    is_keyless_retry = ask.earlier_tries is not None and not ask.idempotency_key
    if not (is_keyless_retry or (caller.is_anonymous and credential.is_given)):
        return ask
    shown = ascii([ask.request.digest, ask.request.user_headers, sorted(credential.headers.items()), credential.query])
    return replace(ask, request=replace(ask.request, digest=digest(shown)))


async def twin_of(store: TurnStore, caller: Caller, ask: Ask, followed: Container[str]) -> Stored | None:
    if not (ask.idempotency_key or ask.earlier_tries):
        return None
    follows = ask.conversation_id or ask.parent_id
    sought = digest(ask.idempotency_key) if ask.idempotency_key else ask.request.digest
    for owner in await (caller.reached_owners() if follows else caller.owners(ask.route.origin)):
        if ask.idempotency_key:
            twin = await store.lookups.with_key(owner, sought)
        else:
            turn_ids = await store.lookups.undelivered(owner, sought, time.time() - START_RETRIED_WITHIN)
            # One that somebody still follows is another caller's, who asked the same.
            left = next((each for each in turn_ids if each not in followed), None)
            twin = await store.turns.get(left, output=False) if left else None
        if twin and twin.turn.request.digest != ask.request.digest:
            raise RequestError("idempotency_conflict", "This Idempotency-Key was used with another request.")
        if twin:
            return twin
        if await store.lookups.was_dropped(owner, sought):
            message = "This request has run already, and store: false kept nothing of it. A new one runs it again."
            raise RequestError("idempotency_conflict", message)
    return None


def note_delivered(instance: Instance, receipt: Receipt | None, turn: Turn) -> None:
    """Once its caller has the outcome, a retry of the same request is one of a later call."""

    async def store() -> None:
        with contextlib.suppress(StoreUnavailableError):
            await instance.store.lookups.note_delivered(turn.id)

    async def note(has_arrived: Awaitable[bool] | None) -> None:
        try:
            if has_arrived and not await has_arrived:
                return
        except asyncio.CancelledError:
            # A shutdown does not wait for the receipt, and nothing says that the reply was lost.
            await asyncio.wait([instance.tasks.start(store())], timeout=1)
            raise
        await store()

    if turn.request.digest and not turn.idempotency_key:
        instance.tasks.spawn(note(receipt() if receipt else None))
