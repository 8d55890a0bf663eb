"""The one place that decides what a held turn does next: inputs in, commands out.

    new -> preparing -> (checking) -> sending -> streaming -> (closing) -> deciding -> done
               ^                                                            |   ^
               +------------------------------------------------------------+   +-> backing_off

| Phase       | The holder is                                                          |
| new         | about to start on a turn that it made or took                          |
| preparing   | building the request of a marked segment                               |
| checking    | reading the record once more, because the mark is old                  |
| sending     | waiting for the agent's status                                         |
| streaming   | reading the agent's events                                             |
| closing     | dropping the request or the connection                                 |
| deciding    | committing what `next_step` made of a segment's end                    |
| backing_off | waiting to send a refused segment again                                |
| done        | finished: the turn ended, waits without a holder, or has another one   |

`TABLE`, at the end, says what each input means in each phase. After it, `_proceed` asks for whatever has become due.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from proxy.protocol.events import notice
from proxy.turn import clocks, history_edits, inputs, next_step, outcomes
from proxy.turn import commands as do
from proxy.turn.change import Change
from proxy.turn.commands import Command, Commands
from proxy.turn.failures import Failure
from proxy.turn.follow_up import additions_of
from proxy.turn.holding import FORCE_AFTER
from proxy.turn.record import Turn
from proxy.turn.run import Outcome, Phase, Run

STORE_PATIENCE = 60
MAX_BACKLOG = 512 * 2**20

UNSENT: tuple[Phase, ...] = ("preparing", "checking")
IN_SEGMENT: tuple[Phase, ...] = (*UNSENT, "sending", "streaming")
HOLDING: tuple[Phase, ...] = (*IN_SEGMENT, "new", "closing", "deciding", "backing_off")


def handle(run: Run, event: inputs.Input, now: float) -> tuple[Run, list[Command]]:
    """An input that the table does not list for the present phase changes nothing."""
    phases, rule = TABLE[type(event)]
    if run.phase not in phases:
        return run, []
    run = replace(run, now=now)
    commands = list(rule(run, event) or ())
    if run.phase not in ("new", "done"):
        commands += _proceed(run)
    return run, commands


def _proceed(run: Run) -> Commands:
    if run.phase in IN_SEGMENT and run.halt:
        yield _close(run, Outcome("broken", run.halt))
    elif run.phase == "checking" and not (run.writing or run.out_of_step):
        run.phase = "sending"
        yield do.Send()
    elif run.phase == "backing_off" and _wait_is_over(run):
        run.phase = "deciding"

    if not run.writing and (run.phase == "deciding" or (run.out_of_step and run.phase != "closing")):
        whole = run.phase == "deciding"
        run.writing = do.Commit(next_step.advance(run) if whole else next_step.sync(run), record_only=not whole)
        run.out_of_step, run.marked_at = False, run.now if whole else run.marked_at
        yield run.writing

    if run.phase == "deciding" and run.tell_at is not None and run.now >= run.tell_at:
        # An instance that was frozen finds its timers run out, although the store is well and may hold another end.
        run.tell_at = run.now + FORCE_AFTER if run.now - run.tell_at > FORCE_AFTER / 2 else None
        if run.tell_at is None:
            yield do.Recall()
    if run.now >= clocks.abandoned_at(run):
        run.asking_about_readers = True
        yield do.AskAboutReaders()

    own = run.look_at if run.phase in IN_SEGMENT else run.retry_at if run.phase == "backing_off" else clocks.NEVER
    due = min(own, clocks.abandoned_at(run), run.tell_at or clocks.NEVER)
    yield do.WakeAt(due, on_event=run.stalled_since is not None or clocks.wants_cut(run))


def _wait_is_over(run: Run) -> bool:
    has_better_credential = run.has_new_credential and run.turn.waiting_for == "credential"
    return run.now >= run.retry_at or run.halt is not None or has_better_credential or next_step.must_move(run)


# A segment


def _begin(run: Run, _: inputs.Begun) -> Commands:
    run.edits, run.seen_at, run.caller_waiting = run.turn.edits, run.now, not run.turn.request.background
    run.marked_at = run.turn.since
    yield _prepare(run)


def _adopt(run: Run, event: inputs.Adopted) -> None:
    run.phase, run.items, run.accepted = "deciding", event.items, event.accepted
    run.edits, run.seen_at = run.turn.edits, run.now
    if event.obstacle:
        run.halt = outcomes.failure_of(event.obstacle)
    if run.turn.marked:
        run.outcome = Outcome("broken", Failure("proxy_interrupted", "the instance that ran the segment stopped"))
    _take_record(run, run.turn)


def _prepare(run: Run) -> Command:
    assert run.turn.planned is not None
    run.phase, run.look_at, run.has_new_credential = "preparing", run.now, False
    if run.first_try_at is None or run.turn.planned.attempts == 1:
        run.first_try_at = run.now
    return do.Prepare(additions_of(run.turn, run.items).entries)


def _send(run: Run, event: inputs.Prepared) -> Commands:
    if trimmed := [item_id for kind, item_id in event.edits if kind == "trimmed"]:
        fields = {"items": len(trimmed), "ids": trimmed[: history_edits.MAX_IDS], "bytes": event.size}
        yield do.Append(Change(run.turn, [notice("trimmed", segment=run.turn.segments, **fields)]))
    run.edits = history_edits.merged(run.edits, event.edits)
    # After a freeze, the turn may have been stopped or taken since it was marked.
    is_old = run.now - run.marked_at > FORCE_AFTER
    run.out_of_step |= is_old or run.edits != run.turn.edits
    run.phase = "checking" if is_old else "sending"
    if not is_old:
        yield do.Send()


def _accept(run: Run, _: inputs.Accepted) -> Commands:
    additions = additions_of(run.turn, run.items)
    run.phase, run.accepted, run.look_at = "streaming", True, run.now
    run.out_of_step |= bool(additions.events)
    yield do.Append(additions)
    if run.caller_waiting:
        run.caller_waiting = False
        yield do.AnswerCaller()


def _progress(run: Run, event: inputs.Progressed) -> Commands:
    yield from clocks.clear_stall(run)
    yield from _look(run, event)


def _look(run: Run, event: inputs.Progressed | inputs.TimerFired) -> Commands:
    if event.progress and run.phase in IN_SEGMENT:
        if outcome := clocks.reason_to_close(run, event.progress):
            yield _close(run, outcome)
        else:
            yield from clocks.look_for_stall(run, event.progress)


def _close(run: Run, outcome: Outcome) -> Command:
    run.outcome = Outcome("unsent") if run.halt and run.phase in UNSENT else outcome
    run.phase = "closing"
    return do.CloseAgent()


def _end_segment(run: Run, event: inputs.SegmentEnded) -> None:
    run.outcome = outcomes.outcome_of(run, event)
    run.phase, run.items, run.last_ended_at, run.stalled_since = "deciding", event.items, run.now, None


# The record


def _committed(run: Run, event: inputs.Committed) -> Commands:
    assert run.writing is not None
    change, record_only, run.writing = event.change, run.writing.record_only, None
    if change.discard:
        yield do.Discard()
    if change.discard or not _holds(run, event.stored):
        run.turn, run.phase = event.stored, "done"
        yield do.Release()
        return
    _take_record(run, event.stored)
    if record_only:
        yield do.Append(change)
        return
    run.renewed = run.outcome.can_renew if run.outcome else run.renewed
    run.items, run.outcome, run.accepted = (*run.items, *change.new_items), None, False
    if change.retry_in is not None:
        run.phase, run.retry_at = "backing_off", run.now + change.retry_in
    elif run.halt or next_step.must_move(run):
        run.outcome = Outcome("unsent")
    else:
        yield _prepare(run)


def _record_changed(run: Run, event: inputs.RecordChanged) -> Commands:
    run.writing, run.out_of_step = None, True
    if _holds(run, event.stored):
        _take_record(run, event.stored)
    else:
        yield from _lose(run, inputs.Lost())


def _holds(run: Run, stored: Turn) -> bool:
    return (stored.holder, stored.epoch) == (run.turn.holder, run.turn.epoch)


def _take_record(run: Run, stored: Turn) -> None:
    run.turn, run.look_at = stored, run.now
    if stored.stop:
        _stop(run, inputs.StopRequested(stored.stop))


def _nudge(run: Run, _: inputs.Nudged) -> None:
    run.out_of_step = True


def _lose(run: Run, _: inputs.Lost) -> Commands:
    run.phase = "done"
    if run.told and run.halt and run.halt.code == "cancelled":
        yield do.RecordStop(run.halt.detail)
    yield do.Release(lost=True)


# Ending early


def _stop(run: Run, event: inputs.StopRequested) -> None:
    if not run.told:
        run.halt = Failure("cancelled", event.cause)
        # A Stop that the record has came through the store, so the store is there to take the end.
        if run.tell_at is None and not run.turn.stop:
            run.tell_at = run.now + FORCE_AFTER


def _shut_down(run: Run, _: inputs.ShuttingDown) -> None:
    run.leaving = True
    run.halt = run.halt or Failure("proxy_interrupted", "the instance was shut down before the turn's end")


def _store_lost(run: Run, event: inputs.StoreLost) -> None:
    expired = event.down_for > STORE_PATIENCE or event.backlog > MAX_BACKLOG
    if expired and not run.halt:
        run.halt = Failure("proxy_interrupted", f"the store was down for {event.down_for:.0f} s: {event.cause}")
    if not run.told and (expired or (run.tell_at is not None and event.down_for >= FORCE_AFTER)):
        run.tell_at = run.now


def _tell_end(run: Run, event: inputs.Recalled) -> Commands:
    assert run.writing is not None
    in_doubt = run.writing.change
    if event.in_time:
        run.writing = None
    elif in_doubt.turn.holder is None or in_doubt.discard:
        yield do.SendReadersToStore()
        return
    run.told, run.caller_waiting = True, False
    yield do.TellEnd(next_step.advance(run).events)


# Callers, readers and the instance


def _stop_waiting(run: Run, _: inputs.CallerStoppedWaiting) -> Commands:
    run.caller_waiting = False
    # The id of a turn that may be about to vanish must not go out.
    if not (run.writing and run.writing.change.discard):
        yield do.AnswerCaller()


def _take_credential(run: Run, _: inputs.CredentialOffered) -> None:
    run.has_credential = run.has_new_credential = True


def _note_reader(run: Run, event: inputs.ReaderCame | inputs.ReaderLeft) -> None:
    run.followed, run.seen_at = isinstance(event, inputs.ReaderCame), run.now


def _judge_readers(run: Run, event: inputs.ReadersReported) -> None:
    run.asking_about_readers, run.seen_at = False, max(run.seen_at, run.now - event.unseen_for)
    if run.now >= clocks.abandoned_at(run):
        cause = f"nobody followed the turn for {run.limits.abandon_after:g} s (abandon_after)"
        _stop(run, inputs.StopRequested(cause))


def _drain(run: Run, _: inputs.Draining) -> None:
    run.leaving = True


Rule = Callable[[Run, Any], Iterable[Command] | None]

# fmt: off
TABLE: dict[type[inputs.Input], tuple[tuple[Phase, ...], Rule]] = {
    # Input                       In these phases             It means
    inputs.Begun:                (("new",),                   _begin),
    inputs.Adopted:              (("new",),                   _adopt),
    inputs.Prepared:             (("preparing",),             _send),
    inputs.Accepted:             (("sending",),               _accept),
    inputs.Progressed:           (("streaming",),             _progress),
    inputs.TimerFired:           (HOLDING,                    _look),
    inputs.SegmentEnded:         ((*IN_SEGMENT, "closing"),   _end_segment),
    inputs.Committed:            (HOLDING,                    _committed),
    inputs.RecordChanged:        (HOLDING,                    _record_changed),
    inputs.Nudged:               (HOLDING,                    _nudge),
    inputs.Lost:                 (HOLDING,                    _lose),
    inputs.StopRequested:        (HOLDING,                    _stop),
    inputs.ShuttingDown:         (HOLDING,                    _shut_down),
    inputs.StoreLost:            (HOLDING,                    _store_lost),
    inputs.Recalled:             (("deciding",),              _tell_end),
    inputs.CallerStoppedWaiting: (HOLDING,                    _stop_waiting),
    inputs.CredentialOffered:    (HOLDING,                    _take_credential),
    inputs.ReaderCame:           (HOLDING,                    _note_reader),
    inputs.ReaderLeft:           (HOLDING,                    _note_reader),
    inputs.ReadersReported:      (HOLDING,                    _judge_readers),
    inputs.Draining:             (HOLDING,                    _drain),
}
# fmt: on
