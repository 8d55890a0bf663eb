"""What follows a segment. Every function maps a turn's record to its next one."""

from dataclasses import replace

from proxy.protocol import dialect
from proxy.protocol.events import CREATED, notice
from proxy.protocol.ids import derived_id
from proxy.protocol.jsonio import Json
from proxy.protocol.segment import SegmentReport
from proxy.protocol.usage import add_usage
from proxy.turn import approvals, follow_up, steering
from proxy.turn.change import Change, Facts, Outcome
from proxy.turn.ending import drop_additions, end
from proxy.turn.failures import RECOVERABLE, Failure
from proxy.turn.record import PlannedSegment, Turn
from proxy.turn.response import response_of
from proxy.turn.states import WaitingFor

LOOP_LENGTH = 3
MAX_EDIT_IDS = 50


def begin(turn: Turn) -> Change:
    """A new turn is stored with its first segment already marked."""
    turn = replace(turn, leg=PlannedSegment("start", attempts=1, marked=True), segments=1)
    return Change(turn, [{"type": CREATED, "response": response_of(turn, [])}])


def sync(turn: Turn, facts: Facts) -> Change:
    """Bring the record up to what the holder knows, and announce what others wrote into it."""
    change = Change(turn)
    if facts.accepted and turn.leg and not turn.leg.accepted:
        change.turn = turn.entering("running", facts.now)
        change.set_leg(accepted=True, checkpoint=None, checkpoint_output=None)
        approvals.settle(change)
        steering.confirm(change)
    change.set(nudged=False, stalled_since=facts.stalled_since, edits=_with_edits(turn.edits, facts))
    steering.announce(change)
    return change


def advance(turn: Turn, outcome: Outcome | None, facts: Facts) -> Change:
    """End the turn, leave it waiting, hand it over, or mark its next segment as being sent."""
    change = _absorb(turn, outcome, facts)
    if turn.stop or (facts.halt and facts.halt.code == "cancelled"):
        return end(change, facts, Failure("cancelled", turn.stop) if turn.stop else facts.halt)
    if outcome and _SETTLE[outcome.kind](change, outcome, facts):
        return change
    return _send_next(change, facts)


def abort(turn: Turn, outcome: Outcome | None, facts: Facts) -> Change:
    """End the turn with `facts.halt` and weigh nothing else, as its readers were already told."""
    return end(_absorb(turn, outcome, facts), facts, facts.halt)


def postpone(turn: Turn, outcome: Outcome, delay: float, credential: str, facts: Facts) -> Change:
    """Clear the mark of a refused segment that will be sent again."""
    assert turn.leg is not None and outcome.failure is not None
    change = _absorb(turn, outcome, facts)
    if turn.leg.reason == "answers":
        expired = outcome.failure.code == "agent_credential_expired"
        _wait(change, "credential" if expired else "agent", facts)
        change.set(refused_credential=credential if expired else None)
    fields = {"attempt": turn.leg.attempts, "delay": round(delay, 3), "code": outcome.failure.code}
    change.events.append(notice("retrying", segment=turn.segments, **fields))
    return change


def must_move(turn: Turn, facts: Facts) -> bool:
    """Whether the next segment is for another driver to send."""
    return not facts.has_credential or (facts.leaving and (turn.request.background or turn.state == "waiting"))


def _absorb(turn: Turn, outcome: Outcome | None, facts: Facts) -> Change:
    change = sync(turn, facts)
    if outcome:
        report = outcome.report
        change.set(
            stalled_since=None,
            usage=add_usage(turn.usage, report.usage),
            side_outputs=turn.side_outputs | report.side_outputs,
            next_actions=turn.next_actions if report.suggestions is None else report.suggestions,
        )
        if outcome.kind == "refused":
            change.set_leg(marked=False)
    return change


def _after_complete(change: Change, outcome: Outcome, facts: Facts) -> bool:
    turn, report = change.turn, outcome.report
    step = (report.checkpoint or {}).get("step")
    empty = report.checkpoint is not None and not report.item_count
    change.set(steps=step if type(step) is int else turn.steps, empty_segments=turn.empty_segments + 1 if empty else 0)
    change.set(checkpoints=turn.checkpoints + (report.checkpoint is not None))
    if report.incomplete_reason and not report.checkpoint:
        change.set(incomplete_reason=report.incomplete_reason)
        end(change, facts, Failure("agent_output_limit_exceeded", f"the agent's reason: {report.incomplete_reason}"))
    elif _ends_asking(change, report, facts):
        pass
    elif report.checkpoint:
        change.set(leg=PlannedSegment("checkpoint", report.checkpoint, report.checkpoint_output))
        return False
    elif steering.in_state(turn, "pending") and not (facts.halt or _limit_reached(turn, facts)):
        change.set(leg=PlannedSegment("end"))
        return False
    else:
        _finish(change, facts)
    return True


def _ends_asking(change: Change, report: SegmentReport, facts: Facts) -> bool:
    request = change.turn.request
    asks = approvals.asks_in(request, report.unanswered)
    open_items = [each.shown for each in report.unanswered if each.shown]
    client_must_act = any(
        approvals.is_client_call(request, item) and item["name"] not in request.options.question_tools
        for item in open_items
    )
    if not asks and not client_must_act:
        return False
    change.set(pending=asks)
    if client_must_act or request.options.approvals == "client":
        end(change, facts, None)
    else:
        steering.hand_back(change)
        change.set(leg=PlannedSegment("answers", report.checkpoint), holder=None)
        _wait(change, "answers", facts)
    return True


def _after_cut(change: Change, outcome: Outcome, facts: Facts) -> bool:
    change.set(leg=PlannedSegment("step", needs_message=not outcome.report.item_count))
    return False


def _after_broken(change: Change, outcome: Outcome, facts: Facts) -> bool:
    turn, failure = change.turn, outcome.failure
    assert failure is not None
    can_go_on = not facts.halt or (facts.leaving and turn.request.background)
    if failure.code not in RECOVERABLE or turn.recoveries >= facts.limits.recover or not can_go_on:
        end(change, facts, failure)
        return True
    drop_additions(change, facts)
    count, text = turn.recoveries + 1, follow_up.go_on_text(failure)
    item_id = derived_id("msg", turn.id, f"r{count}")
    change.turn = change.turn.entering("running", facts.now)
    change.set(recoveries=count, leg=PlannedSegment("recovery"))
    change.entries.append(follow_up.message_entry("recovery", item_id, text))
    change.events.append(notice("recovered", id=item_id, text=text, code=failure.code, count=count))
    return False


def _after_refused(change: Change, outcome: Outcome, facts: Facts) -> bool:
    turn = change.turn
    assert turn.leg is not None
    if outcome.status == 400 and steering.in_state(turn, "reading"):
        steering.hand_back(change, ("reading",))
        if turn.leg.reason != "end" or steering.in_state(change.turn, "pending"):
            return False
        _finish(change, facts)
    elif facts.caller_waiting and outcome.status and turn.leg.reason == "start" and not turn.joined:
        change.discard = True
    else:
        end(change, facts, outcome.failure)
    return True


_SETTLE = {"complete": _after_complete, "cut": _after_cut, "broken": _after_broken, "refused": _after_refused}


def _send_next(change: Change, facts: Facts) -> Change:
    turn, leg = change.turn, change.turn.leg
    assert leg is not None
    if turn.waiting_for == "answers":
        change.set(holder=None)
        return change
    if leg.attempts == 0 and (limit := _limit_reached(turn, facts)):
        return end(change, facts, Failure("turn_limit_reached", limit))
    if turn.state == "waiting" and facts.now - turn.since >= facts.limits.max_wait:
        code = "agent_credential_expired" if turn.waiting_for == "credential" else "agent_unreachable"
        return end(change, facts, Failure(code, f"the turn waited for its {turn.waiting_for} until keep_turns"))
    if must_move(turn, facts):
        return _hand_over(change, facts)
    if facts.halt:
        return end(change, facts, facts.halt)
    if leg.reason == "end" and not steering.in_state(turn, "reading") and not steering.take(change):
        # The steer that would have kept the turn going was withdrawn during a hand-over.
        change.turn = turn.entering("running", facts.now)
        return _finish(change, facts)
    if leg.attempts == 0:
        if leg.reason in ("checkpoint", "step", "recovery"):
            steering.take(change)
        change.set(segments=turn.segments + 1)
        if leg.reason in ("checkpoint", "step", "end"):
            change.events.append(_continued(change.turn, leg))
    change.set_leg(marked=True, attempts=leg.attempts + 1)
    return change


def _continued(turn: Turn, leg: PlannedSegment) -> Json:
    fields = {"segment": turn.segments, "step": turn.steps, "reason": "checkpoint" if leg.checkpoint else "steer"}
    if leg.checkpoint_output is not None:
        fields[dialect.PLATFORM_OUTPUT] = leg.checkpoint_output
    return notice("continued", **fields)


def _hand_over(change: Change, facts: Facts) -> Change:
    if change.turn.request.needs_caller:
        _wait(change, "credential", facts)
    elif change.turn.state == "waiting":
        _wait(change, "agent", facts)
    change.set(holder=None)
    return change


def _wait(change: Change, waiting_for: WaitingFor, facts: Facts) -> None:
    if change.turn.waiting_for != waiting_for:
        change.turn = change.turn.entering("waiting", facts.now, waiting_for)
        pending = [ask.view() for ask in change.turn.pending]
        change.events.append(notice("waiting", waiting_for=waiting_for, pending=pending))


def _finish(change: Change, facts: Facts) -> Change:
    return end(change, facts, None if facts.items else Failure("agent_no_answer", "the stream held no output"))


def _limit_reached(turn: Turn, facts: Facts) -> str | None:
    limits = facts.limits
    if turn.empty_segments >= LOOP_LENGTH:
        return f"{LOOP_LENGTH} segments in a row held nothing but a checkpoint"
    if turn.segments >= limits.max_segments:
        return f"max_segments is {limits.max_segments}"
    if turn.running_time(facts.now) >= limits.max_duration:
        return f"max_duration is {limits.max_duration:g} s"
    return None


def _with_edits(recorded: Json, facts: Facts) -> Json:
    """Count each kind of edit to the history, and name the first items that it touched."""
    edits = dict(recorded)
    for kind, item_id in facts.edits:
        known = edits.get(kind, {"count": 0, "ids": []})
        edits[kind] = {"count": known["count"] + 1, "ids": [*known["ids"], item_id][:MAX_EDIT_IDS]}
    return edits
