"""The `serve` command, and `check`, which says what it would do."""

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

from proxy import __version__
from proxy.app import Proxy, running
from proxy.cli import logs
from proxy.cli.common import config_option, describe_route, run, stop_signals
from proxy.config.loading import load
from proxy.config.settings import ConfigError, Settings, Webhook
from proxy.logs import logger
from proxy.runtime.hooks.receivers import receivers_of
from proxy.web.handover import Handover

_FILES_A_TURN = 2
_OTHER_FILES = 100
_START_ENDS_WITHIN = 2


@click.command()
@config_option()
@click.option("--upstream", metavar="URL", help="The workspace, or the agent's exact URL. Alone, it makes one route.")
@click.option("--host", help="Address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 picks a free port.  [default: 8080]")
@click.option(
    "--store", metavar="URL", help="sqlite:///FILE, sqlite:// or postgresql://...  [default: sqlite:///longtask.db]"
)
@click.option("--replace", is_flag=True, help="Take the port from the instance that has it, which then drains.")
def serve(config: Path | None, replace: bool, **flags: Any) -> None:
    """Run the proxy. SIGHUP reads the file again."""
    settings = load(config, os.environ, **flags)
    logs.configure()
    run(_serve(settings, functools.partial(load, config, os.environ, **flags) if config else None, replace))


@click.command()
@config_option(required=True)
def check(config: Path) -> None:
    """Validate a configuration file and print its routes and webhooks."""
    settings = load(config, os.environ)
    # A webhook's secret has a form, so a wrong one can be told from here.
    receivers_of(settings, os.environ)
    server = settings.server
    click.echo(f"The settings are valid. The proxy would listen on {server.host}:{server.port}, with these routes:")
    for route in settings.routes:
        click.echo(f"  {describe_route(route)}")
    if settings.webhooks:
        click.echo("It would send these webhooks:")
    for webhook in settings.webhooks:
        click.echo(f"  {_describe_webhook(webhook)}")


async def _serve(settings: Settings, read_again: Callable[[], Settings] | None, replace: bool) -> None:
    signals = stop_signals()
    hung_up = asyncio.Event()
    # Without a file there is nothing to read again, and nohup asks that a hang-up be ignored.
    if sys.platform != "win32" and (read_again or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
        on_hang_up = hung_up.set if read_again else functools.partial(signals.put_nowait, None)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, on_hang_up)
    handover = Handover(settings.server.host, settings.server.port) if settings.server.port else None
    if handover:
        await asyncio.to_thread(handover.ask, replace)
    watching = asyncio.create_task(_exit_if_stopped_while_waiting(signals))
    async with running(settings, os.environ, handover=handover) as proxy:
        watching.cancel()
        if read_again:
            proxy.state.instance.tasks.spawn(_reload_at_each(hung_up, proxy, read_again))
        _raise_file_limit(settings.server.max_turns)
        # What start-up made lives forever, and the collector need not walk it again.
        gc.freeze()
        # A full collection walks every open turn while all streams wait. An ended turn leaves no cycles to find.
        gc.set_threshold(2000, 5, 50)
        click.echo(_banner(proxy))
        waits = [asyncio.ensure_future(_drained(proxy)), asyncio.ensure_future(_signalled_twice(signals, proxy))]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for each in waits:
            each.cancel()
    logger.info("stopped")


async def _exit_if_stopped_while_waiting(signals: asyncio.Queue[None]) -> None:
    """A start that is about to end drains as usual. One that waits for the store has no turn yet, and just exits."""
    await signals.get()
    signals.put_nowait(None)
    await asyncio.sleep(_START_ENDS_WITHIN)
    logger.info("stopped")
    # A migration on the store's thread cannot be cancelled. It is one transaction, so nothing is lost.
    os._exit(0)


async def _drained(proxy: Proxy) -> None:
    await proxy.must_leave.wait()
    await proxy.drain()


async def _signalled_twice(signals: asyncio.Queue[None], proxy: Proxy) -> None:
    await signals.get()
    proxy.must_leave.set()
    await signals.get()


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
    kept = f"events for {_duration(settings.store.keep_events)}, turns for {_duration(settings.store.keep_turns)}"
    rows = [
        *(("Route", describe_route(route)) for route in settings.routes),
        *(("Webhook", _describe_webhook(each)) for each in settings.webhooks),
        ("Store", proxy.state.instance.store.database.description),
        ("Keeps", f"prompts, answers and tool results ({kept}); never tokens"),
        ("Your app", f"base_url={proxy.url}/serving-endpoints"),
        ("MCP", f"{proxy.url}/mcp"),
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
    if soft == resource.RLIM_INFINITY:
        return
    raised = max(soft, wanted) if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    if soft < wanted:
        fix = f"ulimit -n {wanted}, or lower max_turns"
        fits = max(0, soft - _OTHER_FILES) // _FILES_A_TURN
        logger.warning("open_file_limit_low", limit=soft, turns_that_fit=fits, fix=fix)


def _describe_webhook(webhook: Webhook) -> str:
    """Without its address, which may hold a secret."""
    routes = f" on {', '.join(webhook.routes)}" if webhook.routes else ""
    return f"{webhook.receiver}: {', '.join(webhook.events or ['all events'])} of {webhook.turns} turns{routes}"


def _duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"
