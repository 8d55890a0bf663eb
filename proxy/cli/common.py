"""What the commands share: options, running a loop, and saying what is served."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from proxy.config.route import Route

T = TypeVar("T")


def config_option(*, required: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar="LONGTASK_CONFIG",
        required=required,
        metavar="FILE",
        help="A TOML file of settings.",
    )


def checked_by(check: Callable[[str], str]) -> Callable[[click.Context, click.Parameter, str | None], str | None]:
    """As a `type`, click would quote the value, and that may be a token pasted in the wrong place."""

    def callback(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
        try:
            return None if text is None else check(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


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
