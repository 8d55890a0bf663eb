"""What the end of a segment means, and whether it is sent again."""

import zlib
from dataclasses import replace

from proxy.turn.model import failures
from proxy.turn.model.failures import Failure
from proxy.turn.model.inputs import SegmentEnded
from proxy.turn.model.run import Outcome, Run

MAX_TURN_BYTES = 256 * 2**20
_SHORTEST_BACKOFF = 0.1
_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 3600


def outcome_of(run: Run, end: SegmentEnded) -> Outcome:
    return replace(_judge(run, end), report=end.report, credential=end.credential)


def _judge(run: Run, end: SegmentEnded) -> Outcome:
    report = end.report
    match end.how:
        case "too_large":
            return Outcome("refused", Failure("request_too_large", end.detail))
        case "unfit":
            return Outcome("refused", Failure("agent_request_rejected", end.detail))
        case "busy":
            busy = Failure("agent_rate_limited", end.detail)
            return Outcome("refused", busy, retryable=True, is_busy=True, retry_after=end.retry_after)
        case "session_lost":
            return Outcome("refused", Failure("agent_unavailable", end.detail), has_lost_session=True)
        case "not_signed_in":
            return Outcome("refused", Failure(failures.denied_code(_is_untried(run)), end.detail))
        case "not_sent":
            return Outcome("refused", Failure("agent_unreachable", end.detail), retryable=True)
        case "status":
            return _of_status(run, end)
        case "overflowed":
            limit = f"the turn's events passed the limit of {MAX_TURN_BYTES // 2**20} MiB"
            return Outcome("broken", Failure("turn_limit_reached", limit))
        case "restarted":
            return Outcome("broken", Failure("agent_error", end.detail))
        case "unreadable":
            return Outcome("broken", Failure("agent_protocol_error", end.detail))
    if end.complete:
        return Outcome("complete")
    if report.error:
        return Outcome("broken", failures.of_stream_error(report.error))
    if end.how == "closed" and run.outcome:
        return run.outcome
    if report.malformed:
        return Outcome("broken", Failure("agent_protocol_error", report.malformed))
    return Outcome("broken", Failure("agent_connection_lost", end.detail or "the agent's stream ended in the middle"))


def _is_untried(run: Run) -> bool:
    """Whether the credential is as new as the request. That of a queued turn has had time to expire."""
    return run.turn.segments == 1 and not run.turn.was_queued


def _of_status(run: Run, end: SegmentEnded) -> Outcome:
    assert end.status is not None
    status = end.status
    retried = run.limits.retry_statuses
    return Outcome(
        "refused" if failures.is_refusal(status, retried) else "broken",
        failures.of_status(status, end.detail, first_segment=_is_untried(run), retry_statuses=retried),
        status=status,
        retryable=status in retried,
        retry_after=end.retry_after,
        can_renew=end.can_renew and not run.credentials.renewed,
    )


def retry_delay(run: Run, refusal: Outcome) -> float | None:
    """Seconds until a refused segment is sent again, or None if it is not."""
    turn = run.turn
    assert turn.planned is not None and refusal.failure is not None and run.times.first_try_at is not None
    # A person gave those answers, perhaps days ago, so they are tried for as long as the turn may wait.
    carries_answers = turn.planned.reason == "answers"
    may_mend = refusal.retryable or (carries_answers and refusal.failure.code == "agent_credential_expired")
    if refusal.can_renew:
        return 0
    if run.halt or (run.audience.caller_waiting and not refusal.is_busy) or not may_mend:
        return None
    left = float("inf") if carries_answers else run.times.first_try_at + run.limits.retry_for - run.now
    # Turns that were refused together come back apart, and the machine still needs no randomness.
    jitter = zlib.crc32(f"{turn.id} {turn.segments} {turn.planned.attempts}".encode()) / 2**32
    if asked := refusal.retry_after:
        delay = min(asked, _LONGEST_RETRY_AFTER) + jitter * min(1, asked / 4)
    else:
        longest = min(_LONGEST_BACKOFF, 0.25 * 2 ** min(turn.planned.attempts, 10))
        delay = max(0.05, min(_SHORTEST_BACKOFF + jitter * (longest - _SHORTEST_BACKOFF), left - 0.01))
    return delay if delay < left else None
