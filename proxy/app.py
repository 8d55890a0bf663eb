"""Wiring, and the order of start-up and shutdown."""

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field

from aiohttp import web

from proxy.config.changes import reloadable_changes
from proxy.config.settings import ConfigError, Settings
from proxy.gateway.gateway import open_gateway, secrets_of
from proxy.protocol.wire.jsonio import Json
from proxy.store.database import StoreSetupError, StoreUnavailableError
from proxy.upstream.client import Client
from proxy.web.application import metrics_application, proxy_application
from proxy.web.bodies import MAX_HEADER
from proxy.web.handover import Handover
from proxy.web.state import WebState

_SHUTDOWN_TIMEOUT = 0.25
# How long the last short requests may take, such as a Stop.
_LAST_REQUESTS = 2
# A connection that was just accepted gets this long to send its request.
_JUST_ACCEPTED = 0.25
_REUSED_WITHIN = 1


_Listeners = tuple[web.Server, list[asyncio.Server]]


class ListenError(Exception):
    pass


STARTUP_ERRORS = (ConfigError, ListenError, StoreSetupError, StoreUnavailableError)


@dataclass(frozen=True)
class Proxy:
    url: str
    metrics_url: str
    state: WebState
    http: web.Server
    # Set by whoever wants the instance to drain: a signal, or a successor.
    must_leave: asyncio.Event = field(default_factory=asyncio.Event)

    async def step_down(self) -> None:
        """A successor has the port."""
        self.state.is_replaced = True
        await asyncio.sleep(_JUST_ACCEPTED)
        self.state.instance.begin_leaving()
        self.must_leave.set()

    async def drain(self) -> None:
        """Stay reachable, for Stop and for readers, while the running turns end or move."""
        await self.state.gateway.drain()
        # Closing a connection just as its client reuses it would lose that request. Each reply now closes its own.
        left = None
        while self.state.is_replaced and self.http.connections and left != len(self.http.connections):
            left = len(self.http.connections)
            await asyncio.sleep(_REUSED_WITHIN)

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
    async with _serving(app, host, port, (), _SHUTDOWN_TIMEOUT) as (_, servers):
        yield _url_of(host, servers)


@contextlib.asynccontextmanager
async def running(
    settings: Settings, environ: Mapping[str, str], prompts: Sequence[Json] = (), handover: Handover | None = None
) -> AsyncIterator[Proxy]:
    """Leaving undoes each step in reverse: turns end first, then readers, and the store closes last."""
    server = settings.server
    inherited = handover.inherited if handover else []
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client())
        gateway = await stack.enter_async_context(open_gateway(settings, environ, client, replaces=bool(inherited)))
        state = WebState(gateway, prompts)

        async def serve(app: web.Application, port: int) -> _Listeners:
            return await stack.enter_async_context(_serving(app, server.host, port, inherited, _LAST_REQUESTS))

        http, main = await serve(proxy_application(state), server.port)
        metrics: list[asyncio.Server] = []
        if server.metrics_port is not None:
            _, metrics = await serve(metrics_application(state), server.metrics_port)
        proxy = Proxy(_url_of(server.host, main), f"{_url_of(server.host, metrics or main)}/metrics", state, http)
        if handover:
            stack.callback(handover.close, main + metrics)
        stack.push_async_callback(gateway.seats.clear)
        stack.push_async_callback(gateway.instance.interrupt)
        # Only now, so that an instance which cannot listen takes nobody's turns.
        await gateway.take_up_work()
        if handover:
            await asyncio.to_thread(handover.relieve)
            if door := handover.offer():
                instance = gateway.instance
                instance.tasks.spawn(
                    handover.await_successor(door, main + metrics, lambda: instance.leaving, proxy.step_down)
                )
        yield proxy


@contextlib.asynccontextmanager
async def _serving(
    app: web.Application, host: str, port: int, inherited: Sequence[socket.socket], shutdown_timeout: float
) -> AsyncIterator[_Listeners]:
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=shutdown_timeout,
        max_field_size=MAX_HEADER,
        max_line_size=MAX_HEADER,
    )
    await runner.setup()
    assert runner.server is not None
    listen = functools.partial(asyncio.get_running_loop().create_server, runner.server, backlog=4096)
    servers: list[asyncio.Server] = []
    try:
        try:
            servers = [await listen(sock=each.dup()) for each in inherited if each.getsockname()[1] == port]
            servers = servers or [await listen(host, port)]
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            reason = os.strerror(number) if number > 0 else "the host name is not known"
            raise ListenError(f"cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None
        yield runner.server, servers
    finally:
        for each in servers:
            each.close()
        await runner.cleanup()


def _url_of(host: str, servers: Sequence[asyncio.Server]) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{servers[0].sockets[0].getsockname()[1]}"
