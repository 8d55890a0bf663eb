"""An empty SQLite store, copied. The migrations that make one are half of what a start costs."""

from pathlib import Path

from proxy.config.settings import Store
from proxy.store import open_store

_empty = bytearray()


async def laid_out(config):
    """Gives the same `[store]` settings. A file that they name now exists."""
    path = Path(config["url"].removeprefix("sqlite:///"))
    if not config["url"].startswith("sqlite:///") or path.exists():
        return config
    if _empty:
        path.write_bytes(_empty)
        return config
    database = (await open_store(Store(url=config["url"]))).database
    await database.fetch("DELETE FROM instances")
    await database.close()
    _empty[:] = path.read_bytes()
    return config
