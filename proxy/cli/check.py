"""The `check` command."""

from pathlib import Path

import click

from proxy.cli.common import check_secrets, config_option, describe_route, describe_webhook, settings_from


@click.command()
@config_option(required=True)
def check(config: Path) -> None:
    """Validate a configuration file and print its routes and webhooks."""
    settings = settings_from(config)
    check_secrets(settings)
    server = settings.server
    click.echo(f"The settings are valid. The proxy would listen on {server.host}:{server.port}, with these routes:")
    for route in settings.routes:
        click.echo(f"  {describe_route(route)}")
    if settings.webhooks:
        click.echo("It would send these webhooks:")
    for webhook in settings.webhooks:
        click.echo(f"  {describe_webhook(webhook)}")
