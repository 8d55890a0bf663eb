"""What follows a segment: the turn ends, waits, moves to another holder, or marks its next segment."""

from dataclasses import replace

from proxy.protocol.model import dialect
from proxy.protocol.model.events import CREATED, notice
from proxy.protocol.model.ids import derived_id
from proxy.protocol.model.usage import add_usage
from proxy.protocol.stitch.segment import SegmentReport
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import history_edits
from proxy.turn.machine import outcomes
from proxy.turn.machine.ending import drop_additions, end
from proxy.turn.model.client_tools import calls_among
from proxy.turn.model.failures import RECOVERABLE, Failure
from proxy.turn.model.record import PlannedSegment, Turn
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Attempt, Outcome, Run
from proxy.turn.model.states import WaitingFor
from proxy.turn.rules import approvals, follow_up, held_back, segment_log, steering, time_limit, unattended
from proxy.turn.views.response import response_of

LOOP_LENGTH = 3


def begin(turn: Turn) -> Change:
    """A new turn is stored with its first segment already marked."""
    turn = replace(turn, planned=PlannedSegment("start", attempts=1, marked=True), segments=1)
    change = Change(turn, [{"type": CREATED, "response": response_of(turn, [])}])
    segment_log.note_try(change, turn.since)
    return change


def sync(run: Run) -> Change:
    """Bring the record up to what the holder knows, and announce what others wrote into it."""
    change = Change(run.turn)
    if run.attempt:
        _note_attempt(change, run, run.attempt)
    if run.cancels.unconfirmed:
        steering.defer(change)
    change.set(nudged=False, stalled_since=run.attempt and run.attempt.stalled_since, edits=run.edits)
    steering.announce(change)
    return change


def _note_attempt(change: Change, run: Run, attempt: Attempt) -> None:
    if attempt.accepted and run.turn.planned and not run.turn.planned.accepted:
        change.turn = run.turn.entering("running", run.now)
        change.set_planned(accepted=True, checkpoint=None, checkpoint_output=None)
        change.set(unsent_items=0, refused_credential=None)
        if held_back.carried_by(run.turn):
            change.set(held_back=[])
        approvals.settle(change)
        steering.confirm(change)
    elif attempt.accepted and attempt.attached_at and run.turn.state == "waiting":
        change.turn = replace(run.turn.entering("running", run.now), refused_credential=None)
    if attempt.agent_run and attempt.agent_run.session:
        change.set(agent_session=attempt.agent_run.session)
    segment_log.note_reply(change, attempt)


def advance(run: Run) -> Change:
    change = sync(run)
    outcome = run.outcome
    if outcome and outcome.kind != "detached" and run.turn.marked:
        segment_log.note_end(change, run, outcome)
    if outcome:
        _absorb(change, outcome)
    if outcome and outcome.kind == "detached":
        _after_detached(change, run, outcome)
    # A shutdown leaves a choice, since the turn may be whole or able to move. Any other halt does not.
    elif run.halt and not is_only_leaving(run):
        if run.halt.failure.code == "cancelled":
            change.set(stopped_by=run.halt.stopped_by, agent_stopped=run.cancels.agent_stopped)
        end(change, run, run.halt.failure)
    elif outcome is None or outcome.kind == "unsent" or not _SETTLE[outcome.kind](change, run, outcome):
        _send_next(change, run)
    return change


def is_only_leaving(run: Run) -> bool:
    return run.leaving and (run.halt is None or run.halt.failure.code == "proxy_interrupted")


def stays(run: Run) -> bool:
    """With time enough, a leaving instance finishes a turn that it would have to stay for, or that would only wait."""
    is_bound = run.audience.followed or run.audience.caller_waiting or run.turn.request.needs_caller
    return is_bound and run.turn.state == "running" and not (run.has_deadline or run.halt)


def must_move(run: Run) -> bool:
    """Whether the next segment is for another driver to send."""
    turn = run.turn
    can_move = turn.request.background or turn.state == "waiting" or run.agent.reattaches
    return not run.credentials.at_hand or (run.leaving and can_move and not stays(run))


def _absorb(change: Change, outcome: Outcome) -> None:
    turn = change.turn
    report = outcome.report
    # The reply to a late steer only adds to the answer, so the answer's suggestions stand unless it has its own.
    is_afterword = turn.planned is not None and turn.planned.reason == "end"
    keeps_suggestions = report.suggestions is None or (is_afterword and not report.suggestions)
    change.set(
        usage=add_usage(turn.usage, report.usage),
        agent_response=report.agent_response or turn.agent_response,
        side_outputs=turn.side_outputs | report.side_outputs,
        next_actions=turn.next_actions if keeps_suggestions else report.suggestions,
    )
    if outcome.kind in ("refused", "unsent"):
        change.set_planned(marked=False)


def _after_complete(change: Change, run: Run, outcome: Outcome) -> bool:
    turn = change.turn
    report = outcome.report
    step = (report.checkpoint or {}).get("step")
    is_at_time_limit = time_limit.is_asked(run, report)
    empty = report.item_count == 1 if is_at_time_limit else report.checkpoint is not None and not report.item_count
    change.set(
        steps=step if type(step) is int else turn.steps,
        empty_segments=turn.empty_segments + 1 if empty else 0,
        checkpoints=turn.checkpoints + (report.checkpoint is not None),
    )
    if report.incomplete_reason and not report.checkpoint:
        change.set(incomplete_reason=report.incomplete_reason)
        end(change, run, Failure("agent_output_limit_exceeded", f"the agent's reason: {report.incomplete_reason}"))
    elif _ends_asking(change, run, report):
        pass
    elif report.checkpoint:
        change.set(planned=PlannedSegment("checkpoint", report.checkpoint, report.checkpoint_output))
        return False
    elif is_at_time_limit:
        change.set(planned=PlannedSegment("time_limit"))
        return False
    elif held_back.need_a_segment(turn):
        change.set(planned=PlannedSegment("held_back"))
        return False
    elif steering.in_state(turn, "pending") and not (run.halt or _limit_reached(turn, run)):
        change.set(planned=PlannedSegment("end"))
        return False
    else:
        _finish(change, run)
    return True


def _ends_asking(change: Change, run: Run, report: SegmentReport) -> bool:
    request = change.turn.request
    asked = approvals.requests_in(request, report.unanswered)
    client_must_act = calls_among(request, [each.shown for each in report.unanswered if each.shown])
    if not asked and not client_must_act:
        return False
    change.set(pending=asked)
    if client_must_act or request.options.approvals != "hold":
        end(change, run, None)
    else:
        steering.hand_back(change)
        change.set(planned=PlannedSegment("answers", report.checkpoint), holder=None)
        _wait(change, run, "answers")
    return True


def _after_cut(change: Change, run: Run, outcome: Outcome) -> bool:
    change.set(planned=PlannedSegment("step", needs_message=not outcome.report.item_count))
    return False


def _after_broken(change: Change, run: Run, outcome: Outcome) -> bool:
    turn = change.turn
    failure = outcome.failure
    assert failure is not None
    can_go_on = not run.halt or turn.request.background
    if failure.code not in RECOVERABLE or turn.recoveries >= run.limits.recover or not can_go_on:
        end(change, run, failure)
        return True
    drop_additions(change, run)
    count = turn.recoveries + 1
    text = follow_up.go_on_text(failure)
    item_id = derived_id("msg", turn.id, f"r{count}")
    change.turn = change.turn.entering("running", run.now)
    change.set(recoveries=count, planned=PlannedSegment("recovery"), unsent_items=change.turn.unsent_items + 1)
    change.entries.append(follow_up.message_entry("recovery", item_id, text))
    change.events.append(notice("recovered", id=item_id, text=text, code=failure.code, count=count))
    return False


def _after_detached(change: Change, run: Run, outcome: Outcome) -> None:
    """The segment stays marked, so that the next holder reads on and sends nothing."""
    _hand_over(change, run)
    if outcome.failure:
        change.set(refused_credential=outcome.credential)


def _after_refused(change: Change, run: Run, outcome: Outcome) -> bool:
    turn = change.turn
    assert turn.planned is not None
    if outcome.has_lost_session:
        # The segment goes again, to a new session that is told the history.
        change.set(edits=history_edits.merged(turn.edits, [("session_lost", turn.agent_session or "")]))
        change.set(agent_session=None)
        return False
    if (delay := outcomes.retry_delay(run, outcome)) is not None:
        _postpone(change, run, outcome, delay)
    elif unattended.may_wait_for_credential(run, turn, outcome):
        _hand_over(change, run)
        change.set(refused_credential=outcome.credential)
    elif outcome.status == 400 and steering.in_state(turn, "reading"):
        steering.hand_back(change, ("reading",))
        if turn.planned.reason != "end" or steering.in_state(change.turn, "pending"):
            return False
        _finish(change, run)
    elif (
        run.audience.caller_waiting
        and outcome.status
        and turn.planned.reason == "start"
        and not _must_be_kept(turn, outcome)
    ):
        change.discard = True
        change.set(failure=outcome.failure)
    else:
        end(change, run, outcome.failure)
    return True


def _must_be_kept(turn: Turn, refusal: Outcome) -> bool:
    """Its id has gone out, or the next turn must learn from it which items are too large to send."""
    is_too_large = refusal.failure is not None and refusal.failure.code == "request_too_large"
    return turn.joined or (turn.has_large_additions and is_too_large)


def _postpone(change: Change, run: Run, outcome: Outcome, delay: float) -> None:
    turn = change.turn
    assert turn.planned is not None and outcome.failure is not None
    if turn.planned.reason == "answers":
        expired = outcome.failure.code == "agent_credential_expired"
        _wait(change, run, "credential" if expired else "agent")
        change.set(refused_credential=outcome.credential if expired else None)
    fields = {"attempt": turn.planned.attempts, "delay": round(delay, 3), "code": outcome.failure.code}
    change.events.append(notice("retrying", segment=turn.segments, **fields))
    change.retry_in = delay


# Each says whether it settled the matter. If not, the planned segment is next.
_SETTLE = {
    "complete": _after_complete,
    "cut": _after_cut,
    "broken": _after_broken,
    "refused": _after_refused,
}


def _send_next(change: Change, run: Run) -> None:
    turn = change.turn
    planned = change.turn.planned
    assert planned is not None
    if turn.waiting_for == "answers":
        change.set(holder=None)
    elif planned.attempts == 0 and (limit := _limit_reached(turn, run)):
        end(change, run, Failure("turn_limit_reached", limit))
    elif waited := waited_too_long(run, turn):
        end(change, run, waited)
    elif must_move(replace(run, turn=turn)) or (run.leaving and not run.halt and unattended.must_pause(run, turn)):
        _hand_over(change, run)
    elif run.halt:
        end(change, run, run.halt.failure)
    elif planned.reason == "end" and not steering.in_state(turn, "reading") and not steering.take(change):
        # The steer that would have kept the turn going was withdrawn during a hand-over.
        _finish(change, run)
    elif unattended.must_pause(run, turn):
        change.paused = True
    else:
        _mark(change, planned)
        # The reply to a late steer only adds to the answer.
        if run.items and planned.reason != "end":
            change.set(went_on_after=run.items[-1]["id"])
        segment_log.note_try(change, run.now)


def waited_too_long(run: Run, turn: Turn) -> Failure | None:
    assert turn.planned is not None
    if turn.state == "waiting" and run.now - turn.since >= run.max_wait:
        code = "agent_credential_expired" if turn.waiting_for == "credential" else "agent_unreachable"
        return Failure(code, f"the turn waited for its {turn.waiting_for} until keep_turns")
    carries_answers = turn.planned.reason == "answers" and not turn.planned.accepted
    was_refused = turn.waiting_for == "credential" and turn.refused_credential and not carries_answers
    if was_refused and unattended.has_waited_enough(run, turn):
        waited = f"no new credential came in {run.limits.credential_wait:g} s (credential_wait)"
        return Failure("agent_credential_expired", waited)
    return None


def _mark(change: Change, planned: PlannedSegment) -> None:
    if planned.attempts == 0:
        if planned.reason in ("checkpoint", "step", "recovery", "time_limit", "held_back"):
            steering.take(change)
        change.set(segments=change.turn.segments + 1)
        if planned.reason in ("checkpoint", "step", "end", "held_back"):
            change.events.append(_continued(change.turn, planned))
        elif planned.reason == "time_limit":
            _answer_time_limit(change)
    change.set_planned(marked=True, attempts=planned.attempts + 1)


def _continued(turn: Turn, planned: PlannedSegment) -> Json:
    reason = "held_back" if planned.reason == "held_back" else "checkpoint" if planned.checkpoint else "steer"
    fields = {"segment": turn.segments, "step": turn.steps, "reason": reason}
    if planned.checkpoint_output is not None:
        fields[dialect.PLATFORM_OUTPUT] = planned.checkpoint_output
    return notice("continued", **fields)


def _answer_time_limit(change: Change) -> None:
    turn = change.turn
    text = time_limit.ANSWER
    item_id = derived_id("msg", turn.id, f"t{turn.segments}")
    change.entries.append(follow_up.message_entry("recovery", item_id, text))
    fields = {"segment": turn.segments, "step": turn.steps, "reason": "time_limit"}
    change.events.append(notice("continued", **fields, id=item_id, text=text))


def _hand_over(change: Change, run: Run) -> None:
    if change.turn.request.needs_caller:
        _wait(change, run, "credential")
    elif change.turn.state == "waiting":
        _wait(change, run, "agent")
    change.set(holder=None)


def _wait(change: Change, run: Run, waiting_for: WaitingFor) -> None:
    if change.turn.waiting_for != waiting_for:
        change.turn = change.turn.entering("waiting", run.now, waiting_for)
        pending = [each.view() for each in change.turn.pending]
        change.events.append(notice("waiting", waiting_for=waiting_for, pending=pending))


def _finish(change: Change, run: Run) -> None:
    end(change, run, None if run.items else Failure("agent_no_answer", "the stream held no output"))


def _limit_reached(turn: Turn, run: Run) -> str | None:
    if turn.empty_segments >= LOOP_LENGTH:
        return f"{LOOP_LENGTH} segments in a row held nothing but a checkpoint or the question at the time limit"
    if turn.segments >= run.max_segments:
        return f"max_segments is {run.max_segments}"
    if turn.running_time(run.now) >= run.max_duration:
        return f"max_duration is {run.max_duration:g} s"
    return None
