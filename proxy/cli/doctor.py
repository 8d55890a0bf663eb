"""The `doctor` command."""

import logging
from pathlib import Path
from typing import get_args

import click

from proxy.cli import logs
from proxy.cli.common import config_option, run, settings_from
from proxy.config import spellings
from proxy.config.kinds import AgentKind
from proxy.config.settings import NO_CALLERS


def _not_blank(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty")
    return text


def _variable_name(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    try:
        return text and spellings.variable_name(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@config_option()
@click.option("--upstream", metavar="URL", help="The workspace, or the agent's exact URL.")
@click.option("--agent", type=click.Choice(get_args(AgentKind)), help="The agent's kind.  [default: supervisor]")
@click.option("--endpoint", metavar="NAME", help="The name that your app calls. It also picks the route.")
@click.option(
    "--token-env",
    metavar="NAME",
    callback=_variable_name,
    help="The variable that holds a caller's token.  [default: DATABRICKS_TOKEN, for a Databricks host]",
)
@click.option("--prompt", callback=_not_blank, help="Run one real turn. The agent will use its tools.")
@click.option("--steer", callback=_not_blank, help="With --prompt: a message for the first checkpoint, or the end.")
def doctor(
    config: Path | None,
    upstream: str | None,
    agent: str | None,
    endpoint: str | None,
    token_env: str | None,
    prompt: str | None,
    steer: str | None,
) -> None:
    """Try a real agent, and say which kind it looks like and what works. Only --prompt runs the agent."""
    # Imported here so that the other commands start quickly.
    from proxy.cli.diagnosis.examination import Examination

    if steer and not prompt:
        raise click.UsageError("--steer needs --prompt.")
    # An address alone says nothing of who may call. A file is held to the rules of `serve`.
    settings = settings_from(config, context=None if config else NO_CALLERS, upstream=upstream, agent=agent)
    logs.configure(logging.ERROR)
    if not run(Examination(settings, endpoint, token_env, prompt, steer).passes()):
        raise SystemExit(1)
