"""What the commands share: loading settings, running a loop, and saying what is served."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from proxy.app import STARTUP_ERRORS
from proxy.config.loading import load
from proxy.config.settings import ConfigError, Route, Settings, Webhook
from proxy.runtime.hooks.receivers import receivers_of

T = TypeVar("T")


class BadSettings(click.ClickException):
    exit_code = 2


def config_option(*, required: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar="LONGTASK_CONFIG",
        required=required,
        metavar="FILE",
        help="A TOML file of settings.",
    )


def settings_from(config: Path | None, **flags: Any) -> Settings:
    try:
        return load(config, os.environ, **flags)
    except ConfigError as error:
        raise BadSettings(str(error)) from None


def check_secrets(settings: Settings) -> None:
    """A webhook's secret has a form, so a wrong one can be told from here."""
    try:
        receivers_of(settings, os.environ)
    except ConfigError as error:
        raise BadSettings(str(error)) from None


def run(main: Coroutine[Any, Any, T]) -> T:
    try:
        if sys.platform == "win32":
            return asyncio.run(main)
        import uvloop

        return uvloop.run(main)
    except ConfigError as error:
        raise BadSettings(str(error)) from None
    except STARTUP_ERRORS as error:
        raise click.ClickException(str(error)) from None


def stop_signals() -> asyncio.Queue[None]:
    """Gets an item for each SIGTERM or Ctrl-C."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    return signals


def describe_route(route: Route) -> str:
    long_task = {True: "on", False: "off", "client": "as the client says"}[route.long_task]
    traits = [] if route.agent == "supervisor" else [f"{route.agent} agent"]
    traits += [f"long_task {long_task}"] if route.agent == "supervisor" or "long_task" in route.model_fields_set else []
    how = "relayed" if route.mode == "relay" else ", ".join([*traits, f"credentials: {route.credentials}"])
    endpoint = f", endpoint {route.endpoint}" if route.endpoint else ""
    endpoint += f", workspace {route.workspace_id}" if route.workspace_id else ""
    return f"{route.name}: {route.match or 'all but databricks-*'} -> {route.upstream}{endpoint} ({how})"


def describe_webhook(webhook: Webhook) -> str:
    """Without its address, which may hold a secret."""
    routes = f" on {', '.join(webhook.routes)}" if webhook.routes else ""
    return f"{webhook.receiver}: {', '.join(webhook.events or ['all events'])} of {webhook.turns} turns{routes}"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"
