"""The `longtask-proxy` command."""

from typing import Any

import click

from proxy import __version__
from proxy.app import STARTUP_ERRORS
from proxy.cli.demo import demo
from proxy.cli.doctor import doctor
from proxy.cli.rekey import rekey
from proxy.cli.serve import check, serve
from proxy.cli.simulate import simulate
from proxy.cli.turns.commands import turns
from proxy.config.settings import ConfigError

_HELP = {"help_option_names": ["-h", "--help"]}


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except STARTUP_ERRORS as error:
            click.echo(f"Error: {error}", err=True)
            context.exit(2 if isinstance(error, ConfigError) else 1)


@click.group(cls=_Commands, commands=[serve, demo, simulate, check, doctor, turns, rekey], context_settings=_HELP)
@click.version_option(__version__)
def main() -> None:
    """A gateway for agent tasks that outlast one request."""
