"""Values that cannot be read are logged and copied to the table `damaged`, so that each harms its own turn alone."""

import structlog

from proxy.store.database import Session

logger = structlog.get_logger()


def log(source: str, turn_id: str, error: Exception) -> None:
    # The error's text can quote the value, and so a user's words.
    logger.error("row_damaged", source=source, turn=turn_id or None, cause=type(error).__name__)


async def set_aside(session: Session, turn_id: str, source: str, where: str, key: object, error: Exception) -> bool:
    """Copy `source`, a TABLE.COLUMN, from the row that `where` finds by $1 and `key`. False if that row is gone."""
    table = source.partition(".")[0]
    copy = f"INSERT INTO damaged SELECT $1, '{source}', unix_now(), {source} FROM {table} WHERE {where} RETURNING 1"
    if found := await session.fetch(copy, turn_id, key):
        log(source, turn_id, error)
    return bool(found)
