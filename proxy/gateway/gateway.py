"""The one way in for every front: who is calling, a new turn, or one that exists."""

import asyncio
import contextlib
from typing import Literal

from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller
from proxy.gateway.conversations import Conversations
from proxy.gateway.handle import Handle, Parts
from proxy.gateway.identity import Headers, Identity
from proxy.gateway.start import Starter
from proxy.gateway.waking import Waker
from proxy.runtime.cluster.presence import Presence
from proxy.runtime.context import Context
from proxy.runtime.driver.first_status import FirstStatus
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.log.readers import stream_expired
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn
from proxy.upstream.replies import Refusal

# What a caller stays for. One who stays for nothing takes no seat, and so is never kept from a Stop.
Reads = Literal["events", "result"] | None


class AgentRefusedError(Exception):
    """The agent refused the first segment, which leaves no turn."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Gateway:
    def __init__(
        self, context: Context, identity: Identity, drivers: DriverRegistry, presence: Presence, parts: Parts
    ) -> None:
        # A reload replaces it.
        self.identity = identity
        self.seats = parts.seats
        self.responses = parts.responses
        self.conversations = Conversations(context, parts.access)
        self.starter = Starter(context, drivers, parts.access, presence)
        self._context = context
        self._drivers = drivers
        self._presence = presence
        self._parts = parts
        self._waker = Waker(context, drivers)

    async def identify(self, headers: Headers, query: str, peer: str | None) -> Caller:
        """Who sent these headers and this raw query string from this address. Raises for one who may not call."""
        return (await self.identity.caller(headers, query, peer)).telling(self._waker.wake)

    async def start(self, caller: Caller, ask: Ask, reads: Reads = "events") -> Handle:
        """A foreground turn's handle comes once the agent has accepted it, or after `heartbeat` at the latest."""
        with contextlib.ExitStack() as held:
            if reads and not caller.is_seated:
                held.enter_context(self.seats.for_reader(await caller.owner(ask.route.origin)))
            started = await self.starter.start(caller, ask)
            # The input may be large, and the wait long.
            del ask
            handle = self._handle(caller, started.turn, held, reads, started.events_expired)
            handle.on_end = self.starter.note_delivered
            if status := started.first_status:
                handle.is_new = True
                if not started.turn.request.background:
                    await self._wait_for(status, handle)
            handle.held = held.pop_all()
        return handle

    async def attach(self, caller: Caller, turn_id: str, reads: Reads = None) -> Handle:
        access = self._parts.access
        with contextlib.ExitStack() as held:
            stored = await access.turn(caller, turn_id, write=False) if reads else await access.glance(caller, turn_id)
            if reads and not caller.is_seated:
                owner = stored.turn.owner if await caller.owns(stored.turn.owner) else await caller.owner()
                held.enter_context(self.seats.for_reader(owner))
            handle = self._handle(caller, stored.turn, held, reads, stored.events_expired)
            handle.held = held.pop_all()
        return handle

    def _handle(self, caller: Caller, turn: Turn, held: contextlib.ExitStack, reads: Reads, expired: bool) -> Handle:
        if reads == "events" and expired:
            raise stream_expired()
        if reads:
            held.enter_context(self._presence.following(turn))
        return Handle(self._parts, caller, turn, held)

    async def _wait_for(self, status: FirstStatus, handle: Handle) -> None:
        heartbeat = self._context.settings.server.heartbeat
        try:
            await asyncio.wait([status.known], timeout=heartbeat)
        finally:
            if not status.known.done():
                self._drivers.post(handle.turn.id, inputs.CallerStoppedWaiting())
        # The machine says whether the id may go out, since the turn may be about to vanish.
        if not status.known.done():
            await asyncio.wait([status.known], timeout=max(heartbeat, 1))
        if status.refusal:
            raise AgentRefusedError(status.refusal)
        handle.request_id = status.request_id
        handle.early_end = status.response
        if status.response:
            handle.on_end(handle.turn)
