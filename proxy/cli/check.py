"""The `check` command."""

from pathlib import Path

import click

from proxy.cli.common import config_option, describe_route, settings_from


@click.command()
@config_option(required=True)
def check(config: Path) -> None:
    """Validate a configuration file and print its routes."""
    settings = settings_from(config)
    server = settings.server
    click.echo(f"The settings are valid. The proxy would listen on {server.host}:{server.port}, with these routes:")
    for route in settings.routes:
        click.echo(f"  {describe_route(route)}")
