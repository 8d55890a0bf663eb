"""Brings a store to this release's format, in one transaction: first the scripts, then the rewriting of old rows.

A script's name begins with the number of its format. A format may have several, which run in the order of their names.
"""

from importlib import resources

from proxy.store.database import StoreSetupError

FORMAT = 3


def script_after(version: int, dialect: str, description: str) -> str:
    if version > FORMAT:
        raise StoreSetupError(
            f"{description} has format {version}, from a newer release; this one knows up to {FORMAT}. "
            "Upgrade longtask-proxy, or use another store."
        )
    files = sorted((resources.files(__name__) / dialect).iterdir(), key=lambda file: file.name)
    return "\n".join(file.read_text(encoding="utf-8") for file in files if int(file.name[:4]) > version)
