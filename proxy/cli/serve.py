"""The `serve` command."""

import asyncio
import contextlib
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import structlog

from proxy import __version__
from proxy.app import Proxy, running
from proxy.cli import logs
from proxy.cli.common import config_option, describe_route, describe_webhook, duration, run, settings_from, stop_signals
from proxy.config.loading import load
from proxy.config.settings import ConfigError, Settings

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
    """Run the proxy. SIGHUP reads the file again."""
    settings = settings_from(config, **flags)
    logs.configure()
    run(_serve(settings, functools.partial(load, config, os.environ, **flags) if config else None))


async def _serve(settings: Settings, read_again: Callable[[], Settings] | None) -> None:
    signals = stop_signals()
    hung_up = asyncio.Event()
    # Without a file there is nothing to read again, and nohup asks that a hang-up be ignored.
    if sys.platform != "win32" and (read_again or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
        on_hang_up = hung_up.set if read_again else functools.partial(signals.put_nowait, None)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, on_hang_up)
    async with running(settings, os.environ) as proxy:
        if read_again:
            proxy.state.service.context.tasks.spawn(_reload_at_each(hung_up, proxy, read_again))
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


async def _reload_at_each(hung_up: asyncio.Event, proxy: Proxy, read_again: Callable[[], Settings]) -> None:
    while await hung_up.wait():
        hung_up.clear()
        try:
            changed = await proxy.reload(await asyncio.to_thread(read_again), os.environ)
        except ConfigError as error:
            logger.error("reload_refused", problems=str(error).splitlines())
        except Exception:
            logger.exception("reload_crashed")
        else:
            logger.info("reloaded", changed=changed)


def _banner(proxy: Proxy) -> str:
    settings = proxy.state.settings
    store = proxy.state.settings.store
    kept = f"events for {duration(store.keep_events)}, turns for {duration(store.keep_turns)}"
    rows = [
        *(("Route", describe_route(route)) for route in settings.routes),
        *(("Webhook", describe_webhook(each)) for each in settings.webhooks),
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
