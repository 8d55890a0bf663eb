"""Reading, listing and deleting turns."""

import asyncio
import contextlib

from proxy.gateway.access import Access
from proxy.gateway.callers import Caller
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import Context
from proxy.runtime.driver.memory import replay
from proxy.runtime.driver.registry import DriverRegistry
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


class Responses:
    def __init__(self, context: Context, drivers: DriverRegistry, access: Access) -> None:
        self._store = context.store
        self._drivers = drivers
        self._access = access

    async def get(self, caller: Caller, turn_id: str) -> Json:
        return await self.current(await self.record(caller, turn_id))

    async def record(self, caller: Caller, turn_id: str) -> Turn:
        return (await self._access.turn(caller, turn_id, write=False)).turn

    async def current(self, turn: Turn) -> Json:
        """For a caller who is known to have a right to the turn. Its holder can show it without the store."""
        if self._drivers.get(turn.id) and not turn.ended:
            return await self._render(Stored(turn, False, None))
        return await self._render(await self._store.turns.get(turn.id) or Stored(turn, False, []))

    async def acknowledged(self, turn: Turn) -> Json:
        """The reply to an action that is committed. It does without the output sooner than fail and be repeated."""
        if turn.ended:
            # The action was a repeat, and changed nothing.
            return await self.current(turn)
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            return await asyncio.wait_for(self.current(turn), _COMMIT_WITHIN)
        return response_of(turn, [])

    async def page(
        self, caller: Caller, query: PageQuery, filters: Filters | None = None, summary: bool = False
    ) -> Page[Json]:
        page = await self._store.turns.page(await caller.visible_owners(), query, filters, output=not summary)
        if not page.data:
            await caller.require_accepted()
        for stored in page.data:
            await self._access.lend_credential(caller, stored.turn)
        if summary:
            return Page([_summary_of(stored.turn) for stored in page.data], page.has_more)
        return Page([await self._render(stored) for stored in page.data], page.has_more)

    async def inputs(self, caller: Caller, turn_id: str, query: PageQuery) -> Page[Listed]:
        # A list of turns reads these for its titles, and that must not set a paused turn going.
        await self._access.turn(caller, turn_id, write=False, attend=False)
        return await self._store.entries.inputs_page(turn_id, query)

    async def delete(self, caller: Caller, turn_id: str) -> None:
        await self._access.turn(caller, turn_id, write=True, attend=False)

        def rule(turn: Turn) -> Write:
            if not turn.ended:
                raise RequestError("turn_not_finished", "The turn is unfinished. Cancel it, then delete it.")
            return Write(turn, delete=True)

        await self._store.turns.change(turn_id, rule)

    async def _render(self, stored: Stored) -> Json:
        turn = stored.turn
        if stored.output is not None:
            return await shown(turn, stored.output)
        if driver := self._drivers.get(turn.id):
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
        return await shown(turn, (await replay(self._store, turn.id)).output.snapshot())


def _summary_of(turn: Turn) -> Json:
    return {key: value for key, value in response_of(turn, []).items() if key != "output"}
