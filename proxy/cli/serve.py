"""The `serve` command."""

import asyncio
import contextlib
import gc
import os
import sys
from pathlib import Path
from typing import Any

import click
import structlog

from proxy import __version__
from proxy.app import Proxy, running
from proxy.cli import logs
from proxy.cli.common import config_option, describe_route, duration, run, settings_from, stop_signals
from proxy.config.settings import Settings

_FILES_A_TURN = 2
_OTHER_FILES = 100

logger = structlog.get_logger()


@click.command()
@config_option()
@click.option("--upstream", metavar="URL", help="The workspace, or the agent's exact URL. Alone, it makes one route.")
@click.option("--host", help="Address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 picks a free port.  [default: 8080]")
@click.option(
    "--store", metavar="URL", help="sqlite:///FILE, sqlite:// or postgresql://...  [default: sqlite:///longtask.db]"
)
def serve(config: Path | None, **flags: Any) -> None:
    """Run the proxy."""
    settings = settings_from(config, **flags)
    logs.configure()
    run(_serve(settings))


async def _serve(settings: Settings) -> None:
    signals = stop_signals()
    async with running(settings, os.environ) as proxy:
        _raise_file_limit(settings.server.max_turns)
        # What start-up made lives forever, and the collector need not walk it again.
        gc.freeze()
        click.echo(_banner(proxy))
        await signals.get()
        logger.info("draining", turns=proxy.state.service.drivers.count, seconds=settings.server.drain)
        waits = [asyncio.ensure_future(proxy.drain()), asyncio.ensure_future(signals.get())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for each in waits:
            each.cancel()
    logger.info("stopped")


def _banner(proxy: Proxy) -> str:
    settings, store = proxy.state.settings, proxy.state.settings.store
    kept = f"events for {duration(store.keep_events)}, turns for {duration(store.keep_turns)}"
    rows = [
        *(("Route", describe_route(route)) for route in settings.routes),
        ("Store", proxy.state.service.context.store.database.description),
        ("Keeps", f"prompts, answers and tool results ({kept}); never tokens"),
        ("Your app", f"base_url={proxy.url}/serving-endpoints"),
        *([("Playground", f"{proxy.url}/playground/")] if settings.server.playground else []),
        ("Metrics", proxy.metrics_url),
    ]
    lines = [f"  {label:<11}{text}" for label, text in rows]
    return "\n".join([f"longtask-proxy {__version__} listening on {proxy.url}", *lines])


def _raise_file_limit(max_turns: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    wanted = _FILES_A_TURN * max_turns + _OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (max(soft, wanted) if hard == resource.RLIM_INFINITY else hard, hard)
            )
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if limit < wanted:
            fits = max(0, limit - _OTHER_FILES) // _FILES_A_TURN
            logger.warning(
                "open_file_limit_low", limit=limit, turns_that_fit=fits, fix=f"ulimit -n {wanted}, or lower max_turns"
            )
