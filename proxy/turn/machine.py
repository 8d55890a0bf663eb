"""The one place that decides what a held turn does next: inputs in, commands out.

                                            reattaching, cutting
                                                    ^ v
    new -> preparing -> (checking) -> sending -> streaming -> (closing) -> deciding -> (ended) -> done
               ^                                                            |   ^
               +------------------------------------------------------------+   +-> backing_off, paused

| Phase       | The holder is                                                          |
| new         | about to start on a turn that it made or took                          |
| preparing   | building the request of a marked segment                               |
| checking    | reading the record once more, because the mark is old                  |
| sending     | waiting for the agent's status                                         |
| streaming   | reading the agent's events                                             |
| reattaching | trying to read on from the agent's log                                 |
| cutting     | waiting to hear whether the agent stopped, for a steer                 |
| closing     | dropping the request or the connection                                 |
| deciding    | committing what `next_step` made of a segment's end                    |
| backing_off | waiting to send a refused segment again                                |
| paused      | waiting for a reader before it starts the next segment                 |
| ended       | waiting for the agent's cancel, to record what came of it              |
| done        | finished: the turn ended, waits without a holder, or has another one   |

`TABLE`, at the end, says what each input means in each phase. After it, `_proceed` asks for whatever has become due.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from proxy.protocol.events import notice
from proxy.turn import clocks, history_edits, inputs, news, next_step, outcomes, reattaching, unattended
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
WATCHED: tuple[Phase, ...] = (*UNSENT, "sending", "streaming", "reattaching")
IN_SEGMENT: tuple[Phase, ...] = (*WATCHED, "cutting")
HOLDING: tuple[Phase, ...] = (*IN_SEGMENT, "new", "closing", "deciding", "backing_off", "paused")
UNDONE: tuple[Phase, ...] = (*HOLDING, "ended")


def handle(run: Run, event: inputs.Input, now: float) -> tuple[Run, list[Command]]:
    """An input that the table does not list for the present phase changes nothing."""
    phases, rule = TABLE[type(event)]
    if run.phase not in phases:
        return run, []
    run = replace(run, now=now)
    commands = list(rule(run, event) or ())
    if run.phase == "ended":
        commands += _wind_up(run)
    elif run.phase not in ("new", "done"):
        commands += _proceed(run)
    return run, commands


def _proceed(run: Run) -> Commands:
    yield from _move_on(run)
    if not run.writing and (run.phase == "deciding" or (run.out_of_step and run.phase != "closing")):
        whole = run.phase == "deciding"
        change = next_step.advance(run) if whole else next_step.sync(run)
        change.news = news.between(run.turn, change.turn)
        run.writing = do.Commit(change, record_only=not whole)
        run.out_of_step, run.marked_at = False, run.now if whole else run.marked_at
        yield run.writing

    if run.phase == "deciding" and run.tell_at is not None and run.now >= run.tell_at:
        # An instance that was frozen finds its timers run out, although the store is well and may hold another end.
        run.tell_at = run.now + FORCE_AFTER if run.now - run.tell_at > FORCE_AFTER / 2 else None
        if run.tell_at is None:
            yield do.Recall()
    if run.now >= _ask_about_readers_at(run):
        run.asking_about_readers = True
        yield do.AskAboutReaders()
    yield do.WakeAt(_due_at(run), on_event=run.stalled_since is not None or clocks.wants_cut(run))


def _move_on(run: Run) -> Commands:
    if run.phase == "deciding" and run.outcome and run.outcome.kind == "detached":
        # It was about to be handed over, but a Stop came first.
        if run.halt and not run.writing and not next_step.is_only_leaving(run):
            yield _close(run, Outcome("broken", run.halt))
    elif reattaching.can_leave(run) and next_step.is_only_leaving(run) and run.tell_at is None:
        yield reattaching.detach(run)
    elif run.phase in IN_SEGMENT and run.halt:
        yield _close(run, Outcome("broken", run.halt))
    elif run.phase == "reattaching":
        yield from reattaching.try_or_give_up(run)
    elif run.phase == "checking" and not (run.writing or run.out_of_step):
        yield _send_now(run)
    elif run.phase in ("backing_off", "paused") and _wait_is_over(run):
        run.phase = "deciding"


def _wind_up(run: Run) -> Commands:
    """Readers have had the end, since Stop never waits for the agent. Only the record is still to learn of it."""
    if run.writing or (run.cancelling and run.turn.ended):
        return
    if run.turn.state == "cancelled" and run.turn.agent_stopped != run.agent_stopped:
        run.writing = do.Commit(Change(replace(run.turn, agent_stopped=run.agent_stopped)), record_only=True)
        yield run.writing
    else:
        run.phase = "done"
        yield do.Release()


def _ask_about_readers_at(run: Run) -> float:
    is_due = run.phase == "paused" and not run.asking_about_readers
    return min(clocks.abandoned_at(run), run.retry_at if is_due else clocks.NEVER)


def _due_at(run: Run) -> float:
    times = [_ask_about_readers_at(run), run.tell_at or clocks.NEVER]
    if run.phase in WATCHED:
        times.append(run.look_at)
    if run.phase in ("reattaching", "backing_off"):
        times.append(run.retry_at if run.phase == "backing_off" else reattaching.due_at(run))
    return min(times)


def _wait_is_over(run: Run) -> bool:
    if run.phase == "paused":
        return run.halt is not None or run.leaving or not unattended.must_pause(run, run.turn)
    has_better_credential = run.has_new_credential and run.turn.waiting_for == "credential"
    return run.now >= run.retry_at or run.halt is not None or has_better_credential or next_step.must_move(run)


# A segment


def _begin(run: Run, _: inputs.Begun) -> Commands:
    run.edits, run.seen_at, run.caller_waiting = run.turn.edits, run.now, not run.turn.request.background
    run.marked_at = run.turn.since
    yield _prepare(run)


def _adopt(run: Run, event: inputs.Adopted) -> Commands:
    run.phase, run.items, run.accepted = "deciding", event.items, event.accepted
    run.edits, run.seen_at, run.agent_run = run.turn.edits, run.now, event.agent_run
    run.request_out, run.open_calls = run.turn.marked, event.open_calls
    if event.obstacle:
        run.halt = outcomes.failure_of(event.obstacle)
    _take_record(run, run.turn)
    if not run.turn.marked:
        return
    if event.left_as:
        yield from _end_as_left(run, event.left_as)
    elif reattaching.can_reattach(run):
        run.halt = run.halt or next_step.waited_too_long(run, run.turn)
        reattaching.begin(run, "the instance that read it stopped")
        if not (run.has_credential or run.halt):
            yield reattaching.detach(run)
    elif run.agent.knows_repeats and not run.accepted:
        run.outcome = Outcome("unsent")
    else:
        run.outcome = Outcome("broken", Failure("proxy_interrupted", "the instance that ran the segment stopped"))
        yield from _leave_run(run)


def _end_as_left(run: Run, left_as: str) -> Commands:
    """The last holder closed the segment, and stopped before the record had what follows from that."""
    if left_as == reattaching.FOR_A_STEER:
        run.outcome = Outcome("cut")
        return
    failure = Failure(left_as, "the instance that closed the segment stopped before it had stored the cause")
    run.outcome, run.halt = Outcome("broken", failure), run.halt or (failure if left_as == "cancelled" else None)
    yield from _leave_run(run)


def _prepare(run: Run) -> Command:
    assert run.turn.planned is not None
    run.phase, run.look_at, run.has_new_credential, run.asked_after = "preparing", run.now, False, False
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
    run.phase = "checking"
    if not is_old:
        yield _send_now(run)


def _send_now(run: Run) -> Command:
    run.phase, run.request_out, run.agent_stopped = "sending", True, None
    return do.Send()


def _accept(run: Run, event: inputs.Accepted) -> Commands:
    run.reply, run.attached_at = event.reply, run.now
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
    if event.progress and run.phase in WATCHED:
        outcome = clocks.reason_to_close(run, event.progress)
        if outcome is None:
            yield from clocks.look_for_stall(run, event.progress)
        elif outcome.kind == "cut":
            yield from reattaching.cut(run)
        else:
            yield _close(run, outcome)


def _close(run: Run, outcome: Outcome) -> Command:
    return reattaching.close(run, Outcome("unsent") if run.halt and run.phase in UNSENT else outcome)


def _end_segment(run: Run, event: inputs.SegmentEnded) -> Commands:
    run.outcome = outcomes.outcome_of(run, event)
    run.phase, run.items, run.last_ended_at, run.stalled_since = "deciding", event.items, run.now, None
    run.trace_id, run.open_calls = event.trace_id, event.open_calls
    if event.status:
        run.reply = inputs.ReplyHead(event.status, event.request_id)
    if run.outcome.kind in ("broken", "cut") and run.request_out and not event.report.error:
        yield from _leave_run(run)


def _leave_run(run: Run) -> Commands:
    """Nobody will read the rest of a run that may still be going on."""
    if run.agent.reattaches and not run.agent.can_cancel:
        run.agent_stopped = False
    yield from reattaching.cancel(run)


# The record


def _committed(run: Run, event: inputs.Committed) -> Commands:
    assert run.writing is not None
    change, record_only, run.writing = event.change, run.writing.record_only, None
    if change.discard:
        yield do.Discard()
    if change.discard or not _holds(run, event.stored):
        run.turn, run.phase = event.stored, "ended"
        return
    if run.phase == "ended":
        run.turn = event.stored
        return
    _take_record(run, event.stored)
    if record_only:
        yield do.Append(change)
        return
    run.renewed = run.outcome.can_renew if run.outcome else run.renewed
    run.items, run.outcome, run.accepted = (*run.items, *change.new_items), None, False
    run.request_out, run.reply, run.trace_id, run.agent_run = False, None, None, None
    run.attached_at, run.lost_at = 0, None
    if change.paused:
        run.phase, run.retry_at = "paused", run.now
    elif change.retry_in is not None:
        run.phase, run.retry_at = "backing_off", run.now + change.retry_in
    elif run.halt or next_step.must_move(run):
        run.outcome = Outcome("unsent")
    else:
        yield _prepare(run)


def _record_changed(run: Run, event: inputs.RecordChanged) -> Commands:
    run.writing, run.out_of_step = None, True
    if run.phase != "ended" and _holds(run, event.stored):
        _take_record(run, event.stored)
    else:
        yield from _lose(run, inputs.Lost())


def _holds(run: Run, stored: Turn) -> bool:
    return (stored.holder, stored.epoch) == (run.turn.holder, run.turn.epoch)


def _take_record(run: Run, stored: Turn) -> None:
    run.turn, run.look_at = stored, run.now
    if stored.stop:
        _stop(run, inputs.StopRequested(stored.stop, stored.stopped_by))


def _nudge(run: Run, _: inputs.Nudged) -> None:
    run.out_of_step = True


def _lose(run: Run, _: inputs.Lost) -> Commands:
    run.phase = "done"
    if run.told and run.halt and run.halt.code == "cancelled":
        yield do.RecordStop(run.halt.detail, run.stopped_by)
    yield do.Release(lost=True)


def _refuse_data(run: Run, event: inputs.DataRefused) -> Commands:
    """What is in memory can never be stored, so the turn is ended from what the store has."""
    run.phase = "done"
    yield do.Retake(inputs.Obstacle("not_stored", event.reason))
    yield do.Release(lost=True)


# Ending early


def _stop(run: Run, event: inputs.StopRequested) -> None:
    if not run.told:
        run.halt, run.stopped_by = Failure("cancelled", event.cause), event.by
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
    if run.outcome and run.outcome.kind == "detached":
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
    run.followed, run.seen_at, run.asked_after = isinstance(event, inputs.ReaderCame), run.now, False


def _note_poll(run: Run, _: inputs.Polled) -> None:
    run.seen_at, run.asked_after = run.now, True


def _judge_readers(run: Run, event: inputs.ReadersReported) -> None:
    run.asking_about_readers, run.seen_at = False, max(run.seen_at, run.now - event.unseen_for)
    if run.phase == "paused":
        run.asked_after |= event.unseen_for < unattended.SIGHTING_LASTS
        run.retry_at = run.now + unattended.ASK_EVERY
    if run.now >= clocks.abandoned_at(run):
        cause = f"nobody followed the turn for {run.limits.abandon_after:g} s (abandon_after)"
        _stop(run, inputs.StopRequested(cause))


def _drain(run: Run, _: inputs.Draining) -> None:
    run.leaving = True


Rule = Callable[[Run, Any], Iterable[Command] | None]

# fmt: off
TABLE: dict[type[inputs.Input], tuple[tuple[Phase, ...], Rule]] = {
    # Input                       In these phases                            It means
    inputs.Begun:                (("new",),                                  _begin),
    inputs.Adopted:              (("new",),                                  _adopt),
    inputs.Prepared:             (("preparing",),                            _send),
    inputs.Accepted:             (("sending", "reattaching"),                _accept),
    inputs.RunNamed:             (("streaming",),                            reattaching.note_run),
    inputs.Progressed:           (("streaming",),                            _progress),
    inputs.Disconnected:         (("sending", "streaming", "reattaching"),   reattaching.lose_connection),
    inputs.Reattached:           (("reattaching",),                          reattaching.note_reattached),
    inputs.AgentCancelled:       (UNDONE,                                    reattaching.note_cancelled),
    inputs.TimerFired:           (HOLDING,                                   _look),
    inputs.SegmentEnded:         ((*IN_SEGMENT, "closing"),                  _end_segment),
    inputs.Committed:            (UNDONE,                                    _committed),
    inputs.RecordChanged:        (UNDONE,                                    _record_changed),
    inputs.Nudged:               (HOLDING,                                   _nudge),
    inputs.Lost:                 (UNDONE,                                    _lose),
    inputs.DataRefused:          (UNDONE,                                    _refuse_data),
    inputs.StopRequested:        (HOLDING,                                   _stop),
    inputs.ShuttingDown:         (HOLDING,                                   _shut_down),
    inputs.StoreLost:            (HOLDING,                                   _store_lost),
    inputs.Recalled:             (("deciding",),                             _tell_end),
    inputs.CallerStoppedWaiting: (HOLDING,                                   _stop_waiting),
    inputs.CredentialOffered:    (HOLDING,                                   _take_credential),
    inputs.ReaderCame:           (HOLDING,                                   _note_reader),
    inputs.ReaderLeft:           (HOLDING,                                   _note_reader),
    inputs.Polled:               (HOLDING,                                   _note_poll),
    inputs.ReadersReported:      (HOLDING,                                   _judge_readers),
    inputs.Draining:             (HOLDING,                                   _drain),
}
# fmt: on
