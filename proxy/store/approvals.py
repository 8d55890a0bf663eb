"""A row for each request for approval, with a digest and no text. It outlives its turn, and is decided once."""

from collections.abc import Sequence

from proxy.protocol.model.items import Entry
from proxy.store.database import Session
from proxy.turn.model.record import Turn
from proxy.turn.rules import grants

_ADD = "INSERT INTO approvals VALUES ($1, $2, $3)"
# An agent may ask the very same twice, and each request takes one answer.
_DECIDE = """
UPDATE approvals SET decided_by = $2, since = $3
WHERE ctid = ANY(ARRAY(SELECT ctid FROM approvals WHERE digest = $1 AND decided_by IS NULL LIMIT 1)) RETURNING 1
"""


async def note_asked(session: Session, turn: Turn) -> None:
    await session.insert_many(_ADD, [(session.codec.digest(mark), None, turn.since) for mark in grants.asked_by(turn)])


async def note_decided(session: Session, turn: Turn, opening: Sequence[Entry]) -> None:
    """Raises if the turn would grant again what was decided before."""
    if decided := grants.decided_by(turn, opening):
        await session.lock(f"approvals {turn.owner}")
        if not any([await _decide(session, turn, session.codec.digest(mark)) for mark in decided]):
            grants.require_no_replay(turn, decided.values())


async def reopen(session: Session, turn: Turn) -> None:
    """For a turn that never ran."""
    await session.fetch("UPDATE approvals SET decided_by = NULL WHERE decided_by = $1", turn.id)


async def _decide(session: Session, turn: Turn, digest: str) -> bool:
    """False if it was decided before. A request that this store never saw, as one from before the proxy, is open."""
    if await session.fetch(_DECIDE, digest, turn.id, turn.since):
        return True
    if await session.fetch("SELECT 1 FROM approvals WHERE digest = $1 LIMIT 1", digest):
        return False
    await session.fetch(_ADD, digest, turn.id, turn.since)
    return True
