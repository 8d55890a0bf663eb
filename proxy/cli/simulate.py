"""The `simulate` command: the simulated agents alone."""

from typing import Any

import click

from proxy.app import listening
from proxy.cli.common import run, stop_signals


def _parse_tokens(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    tokens = {}
    for pair in pairs:
        token, _, user = pair.rpartition("=")  # a token may end in base64 padding
        if not token or not user:
            raise click.BadParameter("write it as TOKEN=USER")
        tokens[token] = user
    return tokens or None


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8081, show_default=True, help="0 picks a free port.")
@click.option("--pace", default=1.0, show_default=True, help="Scales every delay: 0 is none, 1 is human pace.")
@click.option(
    "--history-key",
    type=click.Choice(["input", "messages"]),
    default="input",
    show_default=True,
    help="The key under which follow-ups to a checkpoint must carry the history. A first request uses input.",
)
@click.option(
    "--token",
    "tokens",
    metavar="TOKEN=USER",
    multiple=True,
    callback=_parse_tokens,
    help="Accept this bearer token as this user. Repeatable. Without it, any request is accepted.",
)
@click.option("--lifecycle", is_flag=True, help="Send complete Responses streams, not the Supervisor's bare ones.")
def simulate(host: str, port: int, **options: Any) -> None:
    """Run a simulated Supervisor, background server and Genie agent to test apps on."""
    # Imported here so that the other commands start quickly.
    from proxy.simulator import SCENARIOS, Simulator

    try:
        simulator = Simulator(**options)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    scenarios = "\n".join(f"  {scenario.name:<13} {scenario.prompt}" for scenario in SCENARIOS)

    async def serve() -> None:
        signals = stop_signals()
        async with listening(simulator.app, host, port) as url:
            click.echo(f"Simulated Supervisor listening on {url}\n\nScenarios:\n{scenarios}")
            await signals.get()

    run(serve())
