"""The account that a turn keeps of each of its segments, for those who must find out why it failed."""

from typing import Any

from proxy.protocol.model import dialect
from proxy.protocol.model.calls import call_kind
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Attempt, Outcome, Run

_MAX_ID = 200
# A turn may have very many segments, and all are in its record.
_MAX_DETAIL = 300


def note_try(change: Change, now: float) -> None:
    """Call when a segment is marked. A segment that is sent again keeps its one entry."""
    planned = change.turn.planned
    log = change.turn.segment_log
    assert planned is not None
    if planned.attempts == 1:
        change.set(segment_log=[*log, {"reason": planned.reason, "started_at": now, "attempts": 1, "restarts": 0}])
    else:
        _amend(change, attempts=planned.attempts, ended_at=None, outcome=None, detail=None, status=None)


def note_reply(change: Change, attempt: Attempt) -> None:
    if attempt.reply:
        _amend(change, status=attempt.reply.status, request_id=_id(attempt.reply.request_id))
    # A new holder counts from the start again, and may not have caught up yet.
    if attempt.restarts > sum(each.get("restarts", 0) for each in change.turn.segment_log[-1:]):
        _amend(change, restarts=attempt.restarts)


def note_end(change: Change, run: Run, outcome: Outcome) -> None:
    report = outcome.report
    turn = change.turn
    attempt = run.under_way
    platform = report.side_outputs.get(dialect.PLATFORM_OUTPUT)
    ids = {
        "request_id": _id(attempt.reply and attempt.reply.request_id) or _id(_at(platform, "databricks_request_id")),
        "trace_id": _id(attempt.trace_id) or _id(_at(platform, "trace", "info", "trace_id")),
    }
    step = _at(report.checkpoint, "step")
    steps_so_far = step if type(step) is int else sum(1 for item in run.items if call_kind(item))
    steps = max(0, steps_so_far - sum(each.get("steps") or 0 for each in turn.segment_log[:-1]))
    found = {name: value for name, value in ids.items() if value}
    if outcome.failure:
        found["detail"] = outcome.failure.detail[:_MAX_DETAIL]
    _amend(change, ended_at=run.now, outcome=_word_for(outcome), steps=steps, usage=report.usage or None, **found)


def _word_for(outcome: Outcome) -> str:
    """`completed`, `checkpoint`, `steered`, `unsent`, or the code of a failure."""
    if outcome.failure:
        return outcome.failure.code
    if outcome.kind == "complete":
        return "checkpoint" if outcome.report.checkpoint else "completed"
    return "steered" if outcome.kind == "cut" else "unsent"


def _amend(change: Change, **fields: Any) -> None:
    log = change.turn.segment_log
    change.set(segment_log=[*log[:-1], log[-1] | fields])


def _at(value: Json | None, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _id(value: Any) -> str | None:
    return value[:_MAX_ID] if isinstance(value, str) and value else None
