"""What the store's answers mean: a write that landed, a record that changed, a turn that is lost."""

from proxy.turn.machine import early_end, next_step, sending
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commands
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Attempt, Outcome, Run


def committed(run: Run, event: inputs.Committed) -> Commands:
    assert run.writing is not None
    change = event.change
    record_only = run.writing.record_only
    run.writing = None
    if change.discard:
        yield do.AnswerCaller(refused=True)
    if change.discard or run.phase == "ended" or not _holds(run, event.stored):
        run.turn = event.stored
        run.phase = "ended"
        return
    take_record(run, event.stored)
    if record_only:
        yield do.Append(change)
        return
    run.credentials.renewed = run.outcome.can_renew if run.outcome else run.credentials.renewed
    run.items = (*run.items, *change.new_items)
    run.edits = run.turn.edits
    run.attempt = run.reconnection = run.outcome = None
    if change.paused:
        run.phase = "paused"
        run.times.retry_at = run.now
    elif change.retry_in is not None:
        run.phase = "backing_off"
        run.times.retry_at = run.now + change.retry_in
    elif run.halt or next_step.must_move(run):
        run.attempt = Attempt(run.now)
        run.outcome = Outcome("unsent")
    else:
        yield sending.prepare(run)


def record_changed(run: Run, event: inputs.RecordChanged) -> Commands:
    run.writing = None
    run.out_of_step = True
    if run.phase != "ended" and _holds(run, event.stored):
        take_record(run, event.stored)
    else:
        yield from lose(run, inputs.Lost())


def _holds(run: Run, stored: Turn) -> bool:
    return (stored.holder, stored.epoch) == (run.turn.holder, run.turn.epoch)


def take_record(run: Run, stored: Turn) -> None:
    run.turn = stored
    if run.attempt:
        run.attempt.look_at = run.now
    if stored.stop:
        early_end.stop(run, inputs.StopRequested(stored.stop, stored.stopped_by))


def nudge(run: Run, _: inputs.Nudged) -> None:
    run.out_of_step = True


def lose(run: Run, _: inputs.Lost) -> Commands:
    run.phase = "done"
    yield do.Release(lost=True)


def refuse_data(run: Run, event: inputs.DataRefused) -> Commands:
    """What is in memory can never be stored, so the turn is ended from what the store has."""
    run.phase = "done"
    yield do.Release(lost=True, refused=inputs.DataRefused(event.reason, run.refusals + 1))


def news_between(before: Turn, after: Turn) -> list[str]:
    """What a commit tells those who do not follow the turn, as types of webhook."""
    if after.ended:
        return [f"response.{after.state}"]
    if after.waiting_for and after.waiting_for != before.waiting_for:
        return ["longtask.waiting"]
    return ["longtask.stalled"] if after.stalled_since and after.stalled_since != before.stalled_since else []
