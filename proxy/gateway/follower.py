"""One caller following one turn."""

import asyncio

from proxy.gateway.access import Access
from proxy.gateway.callers import Caller
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.driver.first_status import FirstStatus
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.log.feed import Sink
from proxy.runtime.log.readers import Readers
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn


class Follower:
    """All the ways to wait for a turn. While it waits, the turn may borrow the caller's credential."""

    __slots__ = ("_access", "_caller", "_drivers", "_readers", "_turn")

    def __init__(self, drivers: DriverRegistry, readers: Readers, access: Access, caller: Caller, turn: Turn) -> None:
        self._drivers = drivers
        self._readers = readers
        self._access = access
        self._caller = caller
        self._turn = turn

    async def wait_for(self, status: FirstStatus, timeout: float) -> None:
        """After this, the agent's refusal is in `status` or will be a failure of the turn."""
        try:
            await asyncio.wait([status.known], timeout=timeout)
        finally:
            if not status.known.done():
                self._drivers.post(self._turn.id, inputs.CallerStoppedWaiting())
        if not status.known.done():
            await asyncio.wait([status.known], timeout=max(timeout, 1))

    async def stream(self, cursor: int, sink: Sink) -> None:
        """Push every frame above `cursor`, to the turn's end."""
        await self._readers.follow(self._turn.id, cursor, sink, self._lend_credential)

    async def final_response(self) -> Json:
        return await self._readers.final_response(self._turn.id, self._lend_credential)

    async def _lend_credential(self) -> None:
        await self._access.lend_credential(self._caller, self._turn, known_to_wait=True)
