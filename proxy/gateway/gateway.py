"""The one way in for every front: who is calling, a new turn, or one that exists."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from proxy.config.settings import Settings
from proxy.gateway import access, control, repeats, start
from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller
from proxy.gateway.handle import Handle
from proxy.gateway.identity import Headers, Identity, key_names_of
from proxy.gateway.queue import Queue
from proxy.gateway.seats import Seats
from proxy.gateway.start import Started
from proxy.gateway.visit import ByKey, Visit
from proxy.gateway.waking import Waker
from proxy.runtime.driver.first_status import FirstStatus
from proxy.runtime.hooks.receivers import Receiver, receivers_of
from proxy.runtime.instance import Instance
from proxy.runtime.log.readers import stream_expired
from proxy.runtime.routes import OwnCredentials, RouteBook, own_credentials_of
from proxy.runtime.tracing import tracing
from proxy.store import open_store
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn
from proxy.upstream.client import Client
from proxy.upstream.replies import Refusal
from proxy.upstream.users import Directory

# What a caller stays for. One who stays for nothing takes no seat, and so is never kept from a Stop.
Reads = Literal["events", "result"] | None


class AgentRefusedError(Exception):
    """The agent refused the first segment, which leaves no turn."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


@dataclass(frozen=True)
class Secrets:
    """What an instance needs from the environment, for one version of the settings."""

    own_credentials: OwnCredentials
    receivers: list[Receiver]
    key_names: dict[str, str]


def secrets_of(settings: Settings, environ: Mapping[str, str]) -> Secrets:
    """Raises ConfigError for one that is missing or malformed."""
    return Secrets(
        own_credentials_of(settings, environ), receivers_of(settings, environ), key_names_of(settings, environ)
    )


class Gateway:
    def __init__(self, instance: Instance, secrets: Secrets) -> None:
        self.instance = instance
        self.identity = Identity(instance.settings, Directory(instance.client), secrets.key_names)
        self.seats = Seats(instance)
        self._secrets = secrets
        self._waker = Waker(instance)

    async def take_up_work(self) -> None:
        await self.instance.start(self._secrets.receivers)
        self.instance.tasks.repeat(Queue(self.instance).advance)

    def reload(self, settings: Settings, secrets: Secrets) -> None:
        """New turns get the new settings. Nothing here fails or waits, so no request sees half of them."""
        self.instance.routes.replace(secrets.own_credentials)
        self.instance.settings = settings
        self.instance.hooks.send_to(secrets.receivers)
        self.identity = self.identity.under(settings, secrets.key_names)

    async def drain(self) -> None:
        await self.instance.drain(lambda: self.seats.relays)

    async def identify(self, headers: Headers, query: str, peer: str | None) -> Caller:
        """Who sent these headers and this raw query string from this address. Raises for one who may not call."""
        return (await self.identity.caller(headers, query, peer)).telling(self._waker.wake)

    async def start(
        self,
        caller: Caller,
        ask: Ask,
        reads: Reads = "events",
        stops_if_left: bool = False,
        receipt: repeats.Receipt | None = None,
    ) -> Handle:
        """A foreground turn's handle comes once the agent has accepted it, or after `heartbeat` at the latest."""
        with contextlib.ExitStack() as held:
            if reads and not caller.is_seated:
                held.enter_context(self.seats.for_reader(await caller.owner(ask.route.origin)))
            starting = start.start(self.instance, caller, ask)
            started = await (self._unless_left(caller, starting) if stops_if_left else starting)
            # The input may be large, and the wait long.
            del ask
            handle = self._followed(caller, started.turn, held, reads, started.events_expired)
            handle.stops_if_left = stops_if_left
            handle.on_delivered = functools.partial(repeats.note_delivered, self.instance, receipt)
            if status := started.first_status:
                handle.is_new = True
                if not started.turn.request.background:
                    await self._wait_for(status, handle)
            handle.held = held.pop_all()
        return handle

    async def attach(self, caller: Caller, turn_id: str, reads: Reads = None) -> Handle:
        if not reads:
            return Handle(self.instance, self.seats, caller, await access.glance(self.instance, caller, turn_id))
        stored = await access.turn(self.instance, caller, turn_id, write=False)
        if not (stored.turn.ended or self.instance.drivers.get(turn_id)):
            # A drain waits for readers, so those of ever newer turns would keep it from ending.
            self.instance.require_staying(stored.turn.created_at)
        owner = stored.turn.owner if await caller.owns(stored.turn.owner) else await caller.owner()
        with contextlib.ExitStack() as held:
            held.enter_context(self.seats.for_reader(owner))
            handle = self._followed(caller, stored.turn, held, reads, stored.events_expired)
            handle.held = held.pop_all()
        return handle

    async def visit(self, caller: Caller, visit: Visit, reads: Reads = None) -> Handle:
        """Attach to a turn and act on it. A caller who could not then read it changes nothing."""
        turn = visit.turn
        turn_id = await access.id_with_key(self.instance, caller, turn.key) if isinstance(turn, ByKey) else turn
        with contextlib.ExitStack() as held:
            handle = held.enter_context(await self.attach(caller, turn_id, reads))
            for act in visit.acts:
                await handle.do(act)
            held.pop_all()
        return handle

    async def _unless_left(self, caller: Caller, starting: Coroutine[Any, Any, Started]) -> Started:
        """A start outlasts its caller, so the turn of one who left is stopped once it is there."""
        task = self.instance.tasks.start(starting)

        async def stop() -> None:
            await control.stop(self.instance, caller, (await task).turn)

        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self.instance.tasks.start(stop())
            raise

    def _followed(self, caller: Caller, turn: Turn, held: contextlib.ExitStack, reads: Reads, expired: bool) -> Handle:
        if reads == "events" and expired:
            raise stream_expired()
        if reads:
            held.enter_context(self.instance.presence.following(turn))
        return Handle(self.instance, self.seats, caller, turn)

    async def _wait_for(self, status: FirstStatus, handle: Handle) -> None:
        heartbeat = self.instance.settings.server.heartbeat
        try:
            await asyncio.wait([status.known], timeout=heartbeat)
        finally:
            if not status.known.done():
                self.instance.drivers.post(handle.turn.id, inputs.CallerStoppedWaiting())
        # The machine says whether the id may go out, since the turn may be about to vanish.
        if not status.known.done():
            await asyncio.wait([status.known], timeout=max(heartbeat, 1))
        if status.refusal:
            raise AgentRefusedError(status.refusal)
        handle.request_id = status.request_id
        handle.early_end = status.response
        if status.response:
            handle.on_delivered(handle.turn)


@contextlib.asynccontextmanager
async def open_gateway(
    settings: Settings, environ: Mapping[str, str], client: Client, replaces: bool = False
) -> AsyncIterator[Gateway]:
    """It takes no turn from the store until `take_up_work` is called."""
    secrets = secrets_of(settings, environ)
    async with contextlib.AsyncExitStack() as stack:
        store = await open_store(settings.store, settings.routes, environ, replaces)
        stack.push_async_callback(store.database.close)
        instance = Instance(settings, store, client, RouteBook(secrets.own_credentials))
        await stack.enter_async_context(tracing(instance, environ))
        stack.push_async_callback(instance.close)
        yield Gateway(instance, secrets)
