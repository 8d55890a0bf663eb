"""A turn's row: its record, and the few columns that queries need."""

from dataclasses import dataclass

from proxy.protocol import jsonio
from proxy.protocol.jsonio import Json
from proxy.store.database import Row, Session
from proxy.turn import holding
from proxy.turn.record import Turn, turn_from_json

FINISHED = "stage IN ('ended', 'expired')"
COLUMNS = "record, request, stage, output"


@dataclass(frozen=True)
class Stored:
    turn: Turn
    events_expired: bool
    # The items as the last holder left them, unless the record has changed since. An ended turn has them.
    output: list[Json] | None


def turn_of(row: Row) -> Turn:
    return turn_from_json(jsonio.loads(row[0]), jsonio.loads(row[1]))


def stored_of(row: Row) -> Stored:
    return Stored(turn_of(row), row[2] == "expired", None if row[3] is None else jsonio.loads(row[3]))


def stage_of(turn: Turn) -> str:
    """Who acts next. Retention later turns `ended` into `expired`, when it removes the events."""
    if turn.ended:
        return "ended"
    if turn.holder:
        return "held"
    return "free" if holding.is_free_to_run(turn) else str(turn.waiting_for)


async def delete_turns(session: Session, turn_ids: list[str]) -> None:
    await session.complete_events(turn_ids)
    for table in ("events", "entries", "presence"):
        await session.fetch(f"DELETE FROM {table} WHERE turn_id = ANY($1)", turn_ids)
    await session.fetch("DELETE FROM turns WHERE id = ANY($1)", turn_ids)
