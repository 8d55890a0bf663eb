"""The `longtask-proxy` command."""

import click

from proxy import __version__
from proxy.cli.check import check
from proxy.cli.demo import demo
from proxy.cli.doctor import doctor
from proxy.cli.serve import serve
from proxy.cli.simulate import simulate
from proxy.cli.turns.commands import turns


@click.group(
    commands=[serve, demo, simulate, check, doctor, turns], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__)
def main() -> None:
    """A gateway for agent tasks that outlast one request."""
