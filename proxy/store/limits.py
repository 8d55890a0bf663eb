"""How many turns one owner may have and start, over all instances."""

import math
from dataclasses import dataclass

from proxy.store import records
from proxy.store.database import Session
from proxy.turn.model.errors import RequestError

_MINUTE = 60
# Nobody knows when a turn will end.
_WAIT_FOR_AN_END = 5


@dataclass(frozen=True)
class OwnerLimits:
    """0 is no limit."""

    turns_per_owner: int = 0
    starts_per_minute: int = 0


async def lock(session: Session, owner: str, limits: OwnerLimits) -> None:
    """An owner's starts take turns, so that each counts all those before it."""
    if limits.turns_per_owner or limits.starts_per_minute:
        await session.lock(f"owner {owner}")


async def count_start(session: Session, owner: str, limits: OwnerLimits) -> None:
    """Call once the new turn's row is in. Raises, and so undoes it, if that was one too many."""
    if most := limits.starts_per_minute:
        # Starts have a table of their own, so that deleting a turn does not give its start back.
        rows = await session.fetch(
            f"SELECT started_at + {_MINUTE} - unix_now() FROM starts WHERE owner = $1 "
            "ORDER BY started_at DESC LIMIT 1 OFFSET $2",
            *(owner, most - 1),
        )
        if rows and rows[0][0] > 0:
            raise _reached(f"You are at the limit of {most} a minute (starts_per_minute).", math.ceil(rows[0][0]))
        await session.fetch("INSERT INTO starts VALUES ($1, unix_now())", owner)
    if most := limits.turns_per_owner:
        rows = await session.fetch(f"SELECT count(*) FROM turns WHERE owner = $1 AND NOT {records.FINISHED}", owner)
        if rows[0][0] > most:
            message = f"Your unfinished turns are at the limit of {most} (turns_per_owner). Wait for one, or stop one."
            raise _reached(message, _WAIT_FOR_AN_END)


def _reached(message: str, seconds: int) -> RequestError:
    return RequestError("owner_limit_reached", message, retry_after=seconds)
