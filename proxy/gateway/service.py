"""One instance, put together: its gateway and its chores, and how it starts and leaves."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass

from proxy.config.settings import Settings
from proxy.gateway.access import Access
from proxy.gateway.control import Control
from proxy.gateway.gateway import Gateway
from proxy.gateway.handle import Parts
from proxy.gateway.identity import Identity, key_names_of
from proxy.gateway.responses import Responses
from proxy.gateway.seats import Seats
from proxy.runtime.cluster.leases import LeaseKeeper
from proxy.runtime.cluster.presence import Presence
from proxy.runtime.cluster.retention import start_retention
from proxy.runtime.cluster.takeover import Takeover
from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.hooks.receivers import Receiver, receivers_of
from proxy.runtime.hooks.sender import HookSender
from proxy.runtime.log.readers import Readers
from proxy.runtime.log.remote_poller import RemotePoller
from proxy.runtime.routes import OwnCredentials, RouteBook, own_credentials_of
from proxy.runtime.timings import CLOSING_TIME
from proxy.runtime.tracing import tracing
from proxy.store import open_store
from proxy.store.database import StoreUnavailableError
from proxy.turn.model import inputs
from proxy.upstream.client import Client
from proxy.upstream.users import Directory


@dataclass(frozen=True)
class Secrets:
    """What the service needs from the environment, for one version of the settings."""

    own_credentials: OwnCredentials
    receivers: list[Receiver]
    key_names: dict[str, str]


def secrets_of(settings: Settings, environ: Mapping[str, str]) -> Secrets:
    """Raises ConfigError for one that is missing or malformed."""
    return Secrets(
        own_credentials_of(settings, environ), receivers_of(settings, environ), key_names_of(settings, environ)
    )


@contextlib.asynccontextmanager
async def open_service(settings: Settings, environ: Mapping[str, str], client: Client) -> AsyncIterator["Service"]:
    """It takes no turn from the store until `start` is called."""
    secrets = secrets_of(settings, environ)
    async with contextlib.AsyncExitStack() as stack:
        store = await open_store(settings.store, settings.routes)
        stack.push_async_callback(store.database.close)
        service = Service(Context(settings, store, client, RouteBook(secrets.own_credentials)), secrets)
        await stack.enter_async_context(tracing(service.context, environ))
        stack.push_async_callback(service.close)
        yield service


class Service:
    """An instance without a listener."""

    def __init__(self, context: Context, secrets: Secrets) -> None:
        self.context = context
        self._hooks = HookSender(context)
        self._first_receivers = secrets.receivers
        self.drivers = drivers = DriverRegistry(context)
        self._poller = poller = RemotePoller(context)
        drivers.listeners.append(poller.wake)
        readers = Readers(context, drivers, poller)
        self.presence = Presence(context, drivers)
        access = Access(context, drivers, self.presence)
        control = Control(context, drivers, access, readers, poller)
        parts = Parts(access, control, readers, Responses(context, drivers, access), Seats(context))
        identity = Identity(context.settings, Directory(context.client), secrets.key_names)
        self.gateway = Gateway(context, identity, drivers, self.presence, parts)

    async def start(self) -> None:
        context = self.context
        context.tasks.repeat(self.drivers.flusher.run)
        context.tasks.repeat(self._poller.run)
        self.presence.start()
        self._hooks.start(self._first_receivers)
        await LeaseKeeper(context, self.drivers, self._poller.wake).start()
        await Takeover(context, self.drivers).start()
        start_retention(context)

    def reload(self, settings: Settings, secrets: Secrets) -> None:
        """New turns get the new settings. Nothing here fails or waits, so no request sees half of them."""
        self.context.routes.replace(secrets.own_credentials)
        self.context.settings = settings
        self.gateway.identity = self.gateway.identity.under(settings, secrets.key_names)
        self._hooks.send_to(secrets.receivers)

    async def drain(self) -> None:
        """Take no new turns, and wait for the running ones to end or move, and for their readers."""
        self.context.leaving = True
        for driver in self.drivers:
            driver.post(inputs.Draining())
        # A turn at these stages may not move for days, so its readers are not waited for.
        parked = ("answers", "credential", *(() if self.context.store.database.shared else ("free",)))

        def is_done() -> bool:
            if self.drivers.count or self.gateway.seats.relays:
                return False
            return all(self._poller.stage_of(turn_id) in parked for turn_id in self.presence.followed)

        await _until(is_done, self.context.settings.server.drain)

    async def interrupt(self) -> None:
        """End whatever still runs, with its work kept."""
        self.context.leaving = True

        def halted() -> bool:
            for driver in self.drivers:
                driver.post(inputs.ShuttingDown())
            return not self.drivers.count

        await _until(halted, CLOSING_TIME)
        for driver in self.drivers:
            # An end that may never be committed is not told. Each caller gets the turn's id, to ask a successor.
            driver.first_status.finish()
        await self.gateway.seats.clear()

    async def close(self) -> None:
        context = self.context
        for driver in self.drivers:
            driver.close()
        await self._hooks.close()
        await context.tasks.close()
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            await asyncio.wait_for(context.store.leases.give_up(context.instance_id), 1)

    async def update_gauges(self) -> None:
        context = self.context
        metrics = self.context.metrics
        turns = [driver.turn for driver in self.drivers]
        running = Counter(turn.request.route for turn in turns if turn.state == "running")
        stalled = Counter(turn.request.route for turn in turns if turn.stalled_since)
        # A route that a reload removed is shown for as long as it has turns.
        for gauge, counts in ((metrics.running, running), (metrics.stalled, stalled)):
            gauge.clear()
            for name in {*counts, *(route.name for route in context.settings.routes)}:
                gauge.labels(name).set(counts[name])
        metrics.store_up.set(context.health.problem is None)
        with contextlib.suppress(StoreUnavailableError, TimeoutError):
            stored = await asyncio.wait_for(context.store.leases.count_waiting(), 2)
            metrics.waiting.set(stored + sum(turn.state == "waiting" for turn in turns))
            await asyncio.wait_for(self._hooks.update_gauges(), 2)


async def _until(condition: Callable[[], bool], timeout: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(0.02)
