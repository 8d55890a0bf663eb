"""A segment under way: from building its request to its end."""

from proxy.protocol.model.events import notice
from proxy.turn.history import history_edits
from proxy.turn.machine import clocks, outcomes, reattaching
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Command, Commands
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import WATCHED, Attempt, Run
from proxy.turn.rules.follow_up import additions_of
from proxy.turn.rules.holder_choice import FORCE_AFTER


def begin(run: Run, _: inputs.Begun) -> Commands:
    run.edits = run.turn.edits
    run.audience.seen_at = run.now
    run.audience.caller_waiting = not run.turn.request.background
    run.times.marked_at = run.turn.since
    yield prepare(run)


def prepare(run: Run) -> Command:
    assert run.turn.planned is not None
    run.phase = "preparing"
    run.attempt = Attempt(clocks.first_look_at(run))
    run.credentials.is_new = False
    run.audience.asked_after = False
    if run.times.first_try_at is None or run.turn.planned.attempts == 1:
        run.times.first_try_at = run.now
    return do.Prepare(additions_of(run.turn, run.items).entries)


def send(run: Run, event: inputs.Prepared) -> Commands:
    if trimmed := [item_id for kind, item_id in event.edits if kind == "trimmed"]:
        fields = {"items": len(trimmed), "ids": trimmed[: history_edits.MAX_IDS], "bytes": event.size}
        yield do.Append(Change(run.turn, [notice("trimmed", segment=run.turn.segments, **fields)]))
    run.edits = history_edits.merged(run.edits, event.edits)
    # After a freeze, the turn may have been stopped or taken since it was marked.
    is_old = run.now - run.times.marked_at > FORCE_AFTER
    run.out_of_step |= is_old or run.edits != run.turn.edits
    run.phase = "checking"
    if not is_old:
        yield send_now(run)


def send_now(run: Run) -> Command:
    run.phase = "sending"
    run.under_way.is_sent = True
    run.cancels.agent_stopped = None
    return do.Send()


def accept(run: Run, event: inputs.Accepted) -> Commands:
    attempt = run.under_way
    attempt.reply = event.reply
    attempt.accepted = True
    attempt.attached_at = run.now
    if clocks.wants_cut(run) or run.turn.state != "running":
        attempt.look_at = run.now
    additions = additions_of(run.turn, run.items)
    run.phase = "streaming"
    # Support must be able to find a running turn by the request id.
    run.out_of_step |= bool(additions.events or event.reply.request_id)
    yield do.Append(additions)
    if run.audience.caller_waiting:
        run.audience.caller_waiting = False
        yield do.AnswerCaller()


def progress(run: Run, event: inputs.Progressed) -> Commands:
    yield from clocks.clear_stall(run)
    yield from look(run, event)


def look(run: Run, event: inputs.Progressed | inputs.TimerFired) -> Commands:
    if event.progress and run.phase in WATCHED:
        outcome = clocks.reason_to_close(run, event.progress)
        if outcome is None:
            yield from clocks.look_for_stall(run, event.progress)
        elif outcome.kind == "cut":
            yield from reattaching.cut(run)
        else:
            yield reattaching.close(run, outcome)


def end_segment(run: Run, event: inputs.SegmentEnded) -> Commands:
    run.outcome = outcomes.outcome_of(run, event)
    run.phase = "deciding"
    run.items = event.items
    run.times.last_ended_at = run.now
    attempt = run.under_way
    attempt.stalled_since = None
    attempt.trace_id = event.trace_id
    attempt.restarts += event.how == "restarted"
    if event.status:
        attempt.reply = inputs.ReplyHead(event.status, event.request_id)
    if run.outcome.kind in ("broken", "cut") and attempt.is_sent and not event.report.error:
        yield from leave_run(run)


def leave_run(run: Run) -> Commands:
    """Nobody will read the rest of a run that may still be going on."""
    if run.agent.reattaches and not run.agent.can_cancel:
        run.cancels.agent_stopped = False
    yield from reattaching.cancel(run)
