"""Wiring, and the order of start-up and shutdown."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

from aiohttp import web

from proxy.config.changes import reloadable_changes
from proxy.config.settings import ConfigError, Settings
from proxy.gateway.gateway import open_gateway, secrets_of
from proxy.protocol.wire.jsonio import Json
from proxy.store.database import StoreSetupError, StoreUnavailableError
from proxy.upstream.client import Client
from proxy.web.application import metrics_application, proxy_application
from proxy.web.bodies import MAX_HEADER
from proxy.web.state import WebState

_SHUTDOWN_TIMEOUT = 0.25


class ListenError(Exception):
    pass


STARTUP_ERRORS = (ConfigError, ListenError, StoreSetupError, StoreUnavailableError)


@dataclass(frozen=True)
class Proxy:
    url: str
    metrics_url: str
    state: WebState

    async def drain(self) -> None:
        """Stay reachable, for Stop and for readers, while the running turns end or move."""
        await self.state.gateway.drain()

    async def reload(self, settings: Settings, environ: Mapping[str, str]) -> list[str]:
        """Go on under new settings, and name the sections that changed. A ConfigError changes nothing."""
        state = self.state
        changed = reloadable_changes(state.settings, settings)
        # The first route that signs in imports databricks-sdk, which takes a second.
        secrets = await asyncio.to_thread(secrets_of, settings, environ)
        state.gateway.reload(settings, secrets)
        return changed


@contextlib.asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=_SHUTDOWN_TIMEOUT,
        max_field_size=MAX_HEADER,
        max_line_size=MAX_HEADER,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            reason = os.strerror(number) if number > 0 else "the host name is not known"
            raise ListenError(f"cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def running(settings: Settings, environ: Mapping[str, str], prompts: Sequence[Json] = ()) -> AsyncIterator[Proxy]:
    """Leaving undoes each step in reverse: turns end first, then readers, and the store closes last."""
    server = settings.server
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client())
        gateway = await stack.enter_async_context(open_gateway(settings, environ, client))
        state = WebState(gateway, prompts)
        url = metrics_url = await stack.enter_async_context(
            listening(proxy_application(state), server.host, server.port)
        )
        if server.metrics_port is not None:
            metrics_app = metrics_application(state)
            metrics_url = await stack.enter_async_context(listening(metrics_app, server.host, server.metrics_port))
        stack.push_async_callback(gateway.seats.clear)
        stack.push_async_callback(gateway.instance.interrupt)
        # Only now, so that an instance which cannot listen takes nobody's turns.
        await gateway.take_up_work()
        yield Proxy(url, f"{metrics_url}/metrics", state)
