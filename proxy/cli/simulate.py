"""The `simulate` command: the simulated agents alone."""

import os
import socket

import click


def _parse_tokens(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    tokens = {}
    for pair in pairs:
        token, _, user = pair.rpartition("=")  # a token may end in base64 padding
        if not token or not user:
            raise click.BadParameter("write it as TOKEN=USER")
        tokens[token] = user
    return tokens or None


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        reason = os.strerror(code) if code > 0 else "unknown host"
        raise click.ClickException(f"Cannot listen on {host}:{port}: {reason}. Try another --host or --port.") from None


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
def simulate(
    host: str, port: int, pace: float, history_key: str, tokens: dict[str, str] | None, lifecycle: bool
) -> None:
    """Run a simulated Supervisor, background server and Genie agent to test apps on."""
    # Imported here so that the other commands start quickly.
    from aiohttp import web

    from proxy.simulator import SCENARIOS, Simulator

    try:
        simulator = Simulator(pace, history_key, tokens, lifecycle)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    listener = _listen(host, port)
    url_host = f"[{host}]" if ":" in host else host
    lines = [f"Simulated Supervisor listening on http://{url_host}:{listener.getsockname()[1]}", "", "Scenarios:"]
    lines += [f"  {scenario.name:<13} {scenario.prompt}" for scenario in SCENARIOS]
    # run_app calls `print` once it serves and handles signals. The backlog lets a thousand tasks start together.
    web.run_app(
        simulator.app, sock=listener, backlog=4096, access_log=None, print=lambda _: click.echo("\n".join(lines))
    )
