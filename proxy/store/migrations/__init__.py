"""Brings a store to this release's format, in one transaction: first the scripts, then the rewriting of old rows.

A script's name begins with the number of its format.
"""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import resources

from proxy.logs import logger
from proxy.store.database import StoreSetupError

FORMAT = 3


async def once_alone(try_to_open: Callable[[], Awaitable[bool]], description: str) -> None:
    """`try_to_open` gives False, and changes nothing, while an instance of an older format lives."""
    advice = f"Stop every instance of the older release. This one then migrates {description} to format {FORMAT}."
    await keep_trying(try_to_open, lambda: logger.warning("waiting_for_older_instances", advice=advice))


async def keep_trying(attempt: Callable[[], Awaitable[bool]], say_why: Callable[[], object]) -> None:
    if not await attempt():
        say_why()
        while not await attempt():
            await asyncio.sleep(0.5)


def script_after(version: int, dialect: str, description: str) -> str:
    if version > FORMAT:
        raise StoreSetupError(
            f"{description} has format {version}, from a newer release; this one knows up to {FORMAT}. "
            "Upgrade longtask-proxy, or use another store."
        )
    files = sorted((resources.files(__name__) / dialect).iterdir(), key=lambda file: file.name)
    return "\n".join(file.read_text(encoding="utf-8") for file in files if int(file.name[:4]) > version)
