"""The `rekey` command."""

import os
from pathlib import Path

import click

from proxy.cli import logs
from proxy.cli.common import config_option, run
from proxy.config.loading import load
from proxy.config.settings import ConfigError, Settings
from proxy.store import keys, open_store


@click.command()
@config_option()
def rekey(config: Path | None) -> None:
    """Bring the whole store to the first key of store.key_env. It can be interrupted, and run again."""
    settings = load(config, os.environ)
    if not settings.store.key_env:
        raise ConfigError("store.key_env: name the variable that holds the keys")
    logs.configure()
    run(_rekey(settings))


async def _rekey(settings: Settings) -> None:
    database = (await open_store(settings.store, settings.routes, os.environ)).database
    try:
        key_id = await keys.rekey(database)
    finally:
        await database.close()
    click.echo(f"{database.description} is encrypted with the first key, whose id is {key_id}. It needs no other.")
