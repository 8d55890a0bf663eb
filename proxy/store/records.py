"""A turn's row: its record, and the columns that queries need."""

from dataclasses import dataclass

from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store.codec import Codec, UnreadableError, decoding
from proxy.store.database import Row
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import Request, Turn, turn_from_json, turn_to_json
from proxy.turn.rules import holder_choice

FINISHED = "stage IN ('ended', 'expired')"
# A turn with `store: false` is in no list once it has ended.
LISTED = f"(ephemeral = 0 OR NOT {FINISHED})"
WITHDRAWN = 2
# How this turn ended decides whether the queued turn behind it runs, and that has not been looked at yet.
AWAITED = f"""(unbegun <> {WITHDRAWN} AND EXISTS (SELECT 1 FROM (
    SELECT stage FROM turns AS later
    WHERE later.conversation_id = turns.conversation_id AND later.ord > turns.ord AND later.unbegun <> {WITHDRAWN}
    ORDER BY later.ord LIMIT 1
) AS behind WHERE behind.stage = 'queued'))"""
COLUMNS = "id, stage, record, request, owner, owner_name, route, created_at, conversation_id, ephemeral"
SIZE = "length(record) + length(request)"


@dataclass(frozen=True)
class Stored:
    turn: Turn
    events_expired: bool
    # The items as the last holder left them, unless the record has changed since. An ended turn has them.
    # None too if they were not asked for.
    output: list[Json] | None


class Records:
    """Makes turns into columns, and rows of `COLUMNS` into turns."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        # Unfinished turns that this instance cannot run for want of reading them. It tries again after a restart.
        self.given_up: dict[str, UnreadableError] = {}

    def fixed(self, turn: Turn) -> dict[str, object]:
        """The columns that are written once."""
        return {
            "id": turn.id,
            "owner": turn.owner,
            "owner_name": turn.shown_owner,
            "route": turn.request.route,
            "created_at": turn.created_at,
            "conversation_id": turn.conversation_id,
            "parent_id": turn.parent_id,
            "idempotency_key": turn.idempotency_key and self._codec.keyed(turn.idempotency_key),
            "ephemeral": int(not turn.request.store),
            "digest": self._codec.keyed(turn.request.digest),
            "request": self._codec.seal("turns.request", (turn.id,), jsonio.dumps(turn.request)),
        }

    def changing(self, turn: Turn, before: Turn | None = None) -> dict[str, object]:
        """Without those that are as `before`: SQLite writes a column's indexes again even for the same value."""
        old = _searched(before) if before else {}
        columns = {name: value for name, value in _searched(turn).items() if (name, value) not in old.items()}
        return columns | {"record": self._codec.seal("turns.record", (turn.id,), jsonio.dumps(turn_to_json(turn)))}

    def turn_of(self, row: Row, known: Turn | None = None) -> tuple[Turn, UnreadableError | None]:
        """A turn that cannot be read gives a stand-in, and the reason. A row that still is `known` is not parsed."""
        turn_id, stage, record, request = row[:4]
        if error := self.given_up.get(turn_id):
            return stand_in(row, error), error
        try:
            with decoding("turns.record", turn_id):
                record = self._codec.unseal("turns.record", (turn_id,), record)
                request = self._codec.unseal("turns.request", (turn_id,), request)
                if known and record == jsonio.dumps(turn_to_json(known)):
                    return known, None
                return turn_from_json(jsonio.loads(record), jsonio.loads(request)), None
        except UnreadableError as unreadable:
            if stage not in ("ended", "expired"):
                self.given_up[turn_id] = unreadable
            return stand_in(row, unreadable), unreadable


def stand_in(row: Row, error: UnreadableError) -> Turn:
    """Enough of a turn to list it, to know whose it is and to delete it. It is never stored."""
    owner, owner_name, route, created_at, conversation_id, ephemeral = row[4:10]
    request = Request(route, "", {}, store=not ephemeral)
    ending: Json = {"state": "failed", "failure": Failure(error.code, error.message)}
    return Turn(row[0], owner, request, created_at, created_at, conversation_id, owner_name=owner_name, **ending)


def _searched(turn: Turn) -> dict[str, object]:
    return {
        "epoch": turn.epoch,
        "holder": turn.holder,
        "stage": _stage_of(turn),
        "state": turn.state,
        "code": turn.failure and turn.failure.code,
        "unbegun": 0 if not turn.queued else WITHDRAWN if turn.stop else 1,
        "stalled": int(turn.stalled_since is not None),
        "nudged": int(turn.nudged),
        "since": turn.since,
        "next_sequence": turn.next_sequence,
    }


def _stage_of(turn: Turn) -> str:
    """Who acts next. Retention later turns `ended` into `expired`, when it removes the events."""
    if turn.ended:
        return "ended"
    if turn.holder:
        return "held"
    if turn.queued:
        return "queued"
    return "free" if holder_choice.is_free_to_run(turn) else str(turn.waiting_for)
