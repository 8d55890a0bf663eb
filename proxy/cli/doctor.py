"""The `doctor` command."""

import logging
import os
from pathlib import Path
from typing import get_args

import click

from proxy.cli import logs
from proxy.cli.common import checked_by, config_option, run
from proxy.config import spellings
from proxy.config.kinds import AgentKind
from proxy.config.loading import load
from proxy.config.settings import NO_CALLERS


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


@click.command()
@config_option()
@click.option("--upstream", metavar="URL", help="The workspace, or the agent's exact URL.")
@click.option("--agent", type=click.Choice(get_args(AgentKind)), help="The agent's kind.  [default: supervisor]")
@click.option("--endpoint", metavar="NAME", help="The name that your app calls. It also picks the route.")
@click.option(
    "--token-env",
    metavar="NAME",
    callback=checked_by(spellings.variable_name),
    help="The variable that holds a caller's token.  [default: DATABRICKS_TOKEN, for a Databricks host]",
)
@click.option("--prompt", callback=checked_by(_not_blank), help="Run one real turn. The agent will use its tools.")
@click.option("--steer", callback=checked_by(_not_blank), help="With --prompt: sent at a checkpoint, or at the end.")
def doctor(config: Path | None, upstream: str | None, agent: str | None, **asked: str | None) -> None:
    """Try a real agent, and say which kind it looks like and what works. Only --prompt runs the agent."""
    # Imported here so that the other commands start quickly.
    from proxy.cli.diagnosis.examination import Examination

    if asked["steer"] and not asked["prompt"]:
        raise click.UsageError("--steer needs --prompt.")
    # An address alone says nothing of who may call. A file is held to the rules of `serve`.
    settings = load(config, os.environ, context=None if config else NO_CALLERS, upstream=upstream, agent=agent)
    logs.configure(logging.ERROR)
    if not run(Examination(settings, **asked).passes()):
        raise SystemExit(1)
