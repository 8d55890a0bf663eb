"""Reading, listing and deleting turns."""

import asyncio
import contextlib

from proxy.gateway import access
from proxy.gateway.callers import Caller
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.driver.memory import replay
from proxy.runtime.instance import Instance
from proxy.runtime.log.readers import shown
from proxy.runtime.log.turn_log import LostError
from proxy.store.database import StoreUnavailableError
from proxy.store.entries import Listed
from proxy.store.listings import Filters
from proxy.store.paging import Page, PageQuery
from proxy.store.records import Stored
from proxy.store.turns import Write
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views.response import response_of

_COMMIT_WITHIN = 2
_QUEUE_MOVES_WITHIN = 5
_LOOK_EVERY = 0.1


async def get(instance: Instance, caller: Caller, turn_id: str) -> Json:
    return await current(instance, await record(instance, caller, turn_id))


async def record(instance: Instance, caller: Caller, turn_id: str) -> Turn:
    return (await access.turn(instance, caller, turn_id, write=False)).turn


async def current(instance: Instance, turn: Turn) -> Json:
    """For a caller who is known to have a right to the turn. Its holder can show it without the store."""
    if instance.drivers.get(turn.id) and not turn.ended:
        return await _render(instance, Stored(turn, False, None))
    return await _render(instance, await instance.store.turns.get(turn.id) or Stored(turn, False, []))


async def acknowledged(instance: Instance, turn: Turn) -> Json:
    """The reply to an action that is committed. It does without the output sooner than fail and be repeated."""
    if turn.ended:
        # The action was a repeat, and changed nothing.
        return await current(instance, turn)
    with contextlib.suppress(StoreUnavailableError, TimeoutError):
        return await asyncio.wait_for(current(instance, turn), _COMMIT_WITHIN)
    return response_of(turn, [])


async def page(
    instance: Instance, caller: Caller, query: PageQuery, filters: Filters | None = None, summary: bool = False
) -> Page[Json]:
    page = await instance.store.turns.page(await caller.visible_owners(), query, filters, output=not summary)
    if not page.data:
        await caller.require_accepted()
    for stored in page.data:
        await access.lend_credential(instance, caller, stored.turn)
    if summary:
        return Page([_summary_of(stored.turn) for stored in page.data], page.has_more)
    return Page([await _render(instance, stored) for stored in page.data], page.has_more)


async def inputs(instance: Instance, caller: Caller, turn_id: str, query: PageQuery) -> Page[Listed]:
    # A list of turns reads these for its titles, and that must not set a paused turn going.
    await access.turn(instance, caller, turn_id, write=False, attends=False)
    return await instance.store.entries.inputs_page(turn_id, query)


async def delete(instance: Instance, caller: Caller, turn_id: str) -> None:
    """The queue behind a turn goes by how that ended, so the turn stays until the queue has moved."""
    if not (await access.turn(instance, caller, turn_id, write=True, attends=False)).turn.ended:
        raise RequestError("turn_not_finished", "The turn is unfinished. Cancel it, then delete it.")
    for _ in range(round(_QUEUE_MOVES_WITHIN / _LOOK_EVERY)):
        if not await instance.store.lookups.is_awaited(turn_id):
            await instance.store.turns.change(turn_id, lambda turn: Write(turn, delete=True))
            return
        await asyncio.sleep(_LOOK_EVERY)
    raise RequestError("conversation_busy", "A queued turn is about to follow this one. Stop that, or try again.")


async def _render(instance: Instance, stored: Stored) -> Json:
    turn = stored.turn
    if stored.output is not None:
        return await shown(turn, stored.output)
    if driver := instance.drivers.get(turn.id):
        if driver.log.feed.response:
            return driver.log.feed.response
        items = driver.memory.output.snapshot()
        try:
            # A poll may no more see an uncommitted item than a stream may.
            if not driver.log.all_shown:
                await asyncio.wait_for(driver.log.flushed(), _COMMIT_WITHIN)
            return await shown(turn, items)
        except TimeoutError:
            raise StoreUnavailableError("the turn's newest items are not committed yet") from None
        except LostError:
            pass
    return await shown(turn, (await replay(instance.store, turn.id)).output.snapshot())


def _summary_of(turn: Turn) -> Json:
    summary = response_of(turn, [])
    del summary["output"], summary["longtask"]["answer"]
    return summary
