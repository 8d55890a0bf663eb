"""The `turns` group and its options."""

import asyncio
import functools
import io
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, get_args

import click

from proxy.cli.common import checked_by
from proxy.cli.turns import views
from proxy.cli.turns.api import CommandError, Exit, TurnsApi
from proxy.cli.turns.following import LiveText, read_to_end
from proxy.cli.turns.terminal import note, one_line, print_json
from proxy.config import spellings
from proxy.fronts.shapes import ResponseStatus
from proxy.turn.model.states import STATES
from proxy.upstream.client import Client
from proxy.upstream.headers import bare_token

_TOKEN_VARIABLE = "LONGTASK_TOKEN"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _address(text: str) -> str:
    """The playground's address will do, since that is the one that people have."""
    return spellings.upstream_url(text).partition("?")[0].removesuffix("/playground").removesuffix("/responses")


def _turn_id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:~-]*", text.strip(), re.ASCII):
        raise ValueError("write a turn's id, which begins with resp_")
    return text.strip()


def _time(text: str) -> str:
    ago = re.fullmatch(r"([0-9]{1,9})([smhd])", text)
    return f"{max(0, time.time() - int(ago[1]) * _UNITS[ago[2]]):.3f}" if ago else text


def _metadata_filter(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not (key and has_value):
        raise ValueError("write KEY=VALUE, such as ticket=4711")
    return f"metadata[{key}]", value


def _given(options: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in options.items() if value is not None}


def _token(variable: str | None) -> str | None:
    name = variable or _TOKEN_VARIABLE
    token = bare_token(os.environ.get(name, ""))
    if variable and not token:
        raise CommandError(Exit.BAD_INPUT, f"The variable {name} is empty or not set.")
    if not (token.isascii() and token.isprintable()):
        raise CommandError(Exit.BAD_INPUT, f"The variable {name} holds a character that no token has.")
    return token


def _with_api(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Add the options that all of the commands have, and run the command with the API that they name."""

    @click.option(
        "--url",
        required=True,
        envvar="LONGTASK_URL",
        show_envvar=True,
        metavar="URL",
        callback=checked_by(_address),
        help="The proxy's address.",
    )
    @click.option(
        "--token-env",
        metavar="NAME",
        callback=checked_by(spellings.variable_name),
        help=f"The variable that holds your token or key.  [default: {_TOKEN_VARIABLE}, if set]",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @functools.wraps(command)
    def run(url: str, token_env: str | None, **options: Any) -> None:
        async def main() -> None:
            async with Client() as client:
                await command(TurnsApi(client, url, _token(token_env)), **options)

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            raise SystemExit(Exit.INTERRUPTED) from None

    return run


_after_option = click.option(
    "--created-after", metavar="TIME", type=_time, help="Such as 2h (ago), or 2026-03-01T09:30 (UTC)."
)
_before_option = click.option("--created-before", metavar="TIME", type=_time, help="Likewise.")
_id_argument = click.argument("turn_id", metavar="ID", callback=checked_by(_turn_id))


@click.group()
def turns() -> None:
    """List, show, follow and stop the turns of a running proxy, and total what they cost.

    \b
    Exit status:
      0  done
      1  the turn that was followed ended without an answer
      2  bad input
      3  no such turn
      4  not allowed
      5  the proxy could not be reached, or could not answer
    """


@turns.command("list")
@_with_api
@click.option("--state", type=click.Choice(STATES))
@click.option("--status", type=click.Choice(get_args(ResponseStatus)), help="in_progress is running or waiting.")
@click.option("--route", metavar="NAME")
@click.option("--owner", metavar="NAME")
@click.option("--code", metavar="CODE", help="A failure code, such as agent_timeout.")
@click.option("--conversation", metavar="ID")
@click.option("--user", metavar="NAME", help="The request's user or safety_identifier.")
@click.option("--request-id", metavar="ID", help="The caller's X-Request-Id, or the agent's.")
@click.option("--metadata", metavar="KEY=VALUE", type=_metadata_filter, multiple=True)
@_after_option
@_before_option
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True, metavar="N")
async def list_turns(
    api: TurnsApi, as_json: bool, limit: int, metadata: Sequence[tuple[str, str]], **filters: str | None
) -> None:
    """List turns, newest first. Admins and operators see everybody's."""
    found, has_more = await api.newest(limit, _given(filters) | dict(metadata))
    if not (found or api.has_token):
        note(f"No turns: a caller with no credential lists nothing. Put your token or key in {_TOKEN_VARIABLE}.")
    elif not (found or as_json):
        note("No turns.")
    if as_json:
        print_json({"object": "list", "data": found, "has_more": has_more})
    elif found:
        views.print_list(found)
        if has_more:
            note(f"There are more than these {len(found)}. Raise --limit, or add a filter.")


@turns.command()
@_id_argument
@_with_api
async def show(api: TurnsApi, as_json: bool, turn_id: str) -> None:
    """Show a turn's state, its failure and its segments."""
    turn = await api.turn(turn_id)
    segments = await api.segments(turn_id)
    if as_json:
        print_json(turn | {"segments": segments})
    else:
        views.print_turn(turn, segments)


@turns.command()
@_id_argument
@_with_api
@click.option(
    "--retry-for",
    type=click.IntRange(0, 86400),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long to try after the connection is cut.",
)
async def follow(api: TurnsApi, as_json: bool, turn_id: str, retry_for: int) -> None:
    """Print a turn's text as it is written. Ctrl-C does not stop the turn."""
    text = LiveText()
    try:
        turn = await read_to_end(
            api, turn_id, (lambda event: print_json(event.data)) if as_json else text.show, retry_for
        )
    finally:
        text.end_line()
    failure = turn["longtask"]["failure"]
    if not as_json:
        note(f"[{views.state_of(turn)}: {failure['detail']}]" if failure else f"[{views.state_of(turn)}]")
    if turn["status"] != "completed":
        raise click.exceptions.Exit(Exit.NO_ANSWER)


@turns.command()
@_id_argument
@_with_api
async def stop(api: TurnsApi, as_json: bool, turn_id: str) -> None:
    """Stop a turn, and keep what it wrote. Operators may stop anybody's."""
    turn = await api.stop(turn_id)
    if as_json:
        print_json(turn)
        return
    verb = "is" if turn["status"] == "cancelled" else "had already ended as"
    click.echo(one_line(f"{turn['id']} {verb} {views.state_of(turn)}."))
    if turn["longtask"]["agent_stopped"] is False:
        note("This kind of agent cannot be stopped, so it runs on.")


@turns.command()
@_with_api
@click.option("--group-by", metavar="KEYS", multiple=True, help="Any of owner, route, day and state, with commas.")
@_after_option
@_before_option
async def usage(api: TurnsApi, as_json: bool, group_by: Sequence[str], **times: str | None) -> None:
    """Total what ended turns cost. Admins and operators see everybody's."""
    groups = await api.usage(group_by=group_by, **_given(times))
    if as_json:
        print_json({"object": "list", "data": groups})
    elif groups:
        views.print_usage(groups)
    else:
        note("No turns.")
