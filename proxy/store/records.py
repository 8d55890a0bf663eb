"""A turn's row: its record, and the few columns that queries need."""

from dataclasses import dataclass, replace

from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import damage
from proxy.store.database import Database, Row, Session
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import Request, Turn, turn_from_json, turn_to_json
from proxy.turn.model.states import STATES
from proxy.turn.rules import holder_choice

FINISHED = "stage IN ('ended', 'expired')"
# A turn with `store: false` is in no list once it has ended.
LISTED = f"(ephemeral = 0 OR NOT {FINISHED})"
COLUMNS = "record, request, id, stage"
CHANGING = ("id", "epoch", "holder", "stage", "nudged", "since", "next_sequence", "record")
SET_CHANGING = ", ".join(f"{name} = ${number}" for number, name in enumerate(CHANGING[1:], 2))


class DamagedRecordError(Exception):
    pass


@dataclass(frozen=True)
class Stored:
    turn: Turn
    events_expired: bool
    # The items as the last holder left them, unless the record has changed since. An ended turn has them.
    # None too if they were not asked for.
    output: list[Json] | None


def turn_of(row: Row) -> Turn:
    try:
        turn = turn_from_json(jsonio.loads(row[0]), jsonio.loads(row[1]))
        if turn.id != row[2] or turn.state not in STATES or not isinstance(turn.created_at, int | float):
            raise ValueError("it is not this turn's record")
    except Exception as error:
        raise DamagedRecordError from error
    return turn


async def sound_turn_of(database: Database, row: Row) -> Turn | None:
    """As `turn_of`, but a damaged record is replaced. None if the turn is gone by then."""
    try:
        return turn_of(row)
    except DamagedRecordError:
        return await database.write(lambda session: replace_if_damaged(session, row[2]))


async def replace_if_damaged(session: Session, turn_id: str) -> Turn | None:
    """Nobody can go on with a turn that has no record, so it ends as failed. Its items stay."""
    known = "owner, since, conversation_id, parent_id, idempotency_key, epoch, ephemeral"
    rows = await session.fetch(f"SELECT {COLUMNS}, {known} FROM turns WHERE id = $1 FOR UPDATE", turn_id)
    if not rows:
        return None
    try:
        return turn_of(rows[0])
    except DamagedRecordError as error:
        for source in ("turns.record", "turns.request"):
            await damage.set_aside(session, turn_id, source, "id = $2", turn_id, error)
    owner, since, conversation_id, parent_id, key, epoch, ephemeral = rows[0][4:]
    request = Request("", "", {}, store=not ephemeral)
    turn = replace(
        Turn(turn_id, owner, request, since, since, conversation_id, parent_id, key),
        state="failed",
        failure=Failure("proxy_interrupted", "the turn's record in the store was damaged"),
        epoch=epoch + 1,
        # Its log has no terminal event, so readers must not take it for whole.
        next_sequence=2**62 + 2,
    )
    sql = f"UPDATE turns SET {SET_CHANGING}, request = ${len(CHANGING) + 1} WHERE id = $1"
    await session.fetch(sql, *changing(turn), jsonio.dumps(request))
    await session.fetch("INSERT INTO unlisted (ord) SELECT ord FROM turns WHERE id = $1", turn_id)
    await session.notify(turn_id)
    return turn


def changing(turn: Turn) -> tuple[object, ...]:
    stage = stage_of(turn)
    record = jsonio.dumps(turn_to_json(turn))
    return turn.id, turn.epoch, turn.holder, stage, int(turn.nudged), turn.since, turn.next_sequence, record


def stage_of(turn: Turn) -> str:
    """Who acts next. Retention later turns `ended` into `expired`, when it removes the events."""
    if turn.ended:
        return "ended"
    if turn.holder:
        return "held"
    return "free" if holder_choice.is_free_to_run(turn) else str(turn.waiting_for)
