"""The one place that decides what a held turn does next: inputs in, commands out.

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

`TABLE`, at the end, says what each input means in each phase, and where it leads. After it, `_proceed` asks for
whatever has become due, which `MOVES` lists.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from proxy.turn.machine import adopting, audience, clocks, committing, early_end, next_step, reattaching, sending
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Command, Commands
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import HOLDING, IN_SEGMENT, UNDONE, UNSENT, WATCHED, Outcome, Phase, Run
from proxy.turn.rules import unattended


def handle(run: Run, event: inputs.Input, now: float) -> tuple[Run, list[Command]]:
    """An input that the table does not list for the present phase changes nothing."""
    phases, rule, _ = TABLE[type(event)]
    if run.phase not in phases:
        return run, []
    run = run.copy_at(now)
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
        change.news = committing.news_between(run.turn, change.turn)
        run.writing = do.Commit(change, record_only=not whole)
        run.out_of_step = False
        run.times.marked_at = run.now if whole else run.times.marked_at
        yield run.writing

    if run.now >= _ask_about_readers_at(run):
        run.audience.asking_elsewhere = True
        yield do.AskAboutReaders()
    on_event = run.attempt is not None and (run.attempt.stalled_since is not None or clocks.wants_cut(run))
    yield do.WakeAt(_due_at(run), on_event)


def _move_on(run: Run) -> Commands:
    if run.phase == "deciding" and run.outcome and run.outcome.kind == "detached":
        # It was about to be handed over, but a Stop came first.
        if run.halt and not run.writing and not next_step.is_only_leaving(run):
            yield reattaching.close(run, Outcome("broken", run.halt.failure))
    elif reattaching.can_leave(run) and next_step.is_only_leaving(run) and not next_step.stays(run):
        yield reattaching.detach(run)
    elif run.phase in IN_SEGMENT and run.halt:
        yield reattaching.close(run, Outcome("unsent") if run.phase in UNSENT else Outcome("broken", run.halt.failure))
    elif run.phase == "reattaching" and run.reconnection:
        yield from reattaching.try_or_give_up(run, run.reconnection)
    elif run.phase == "checking" and not (run.writing or run.out_of_step):
        yield sending.send_now(run)
    elif run.phase in ("backing_off", "paused") and _wait_is_over(run):
        run.phase = "deciding"


def _wind_up(run: Run) -> Commands:
    """Readers have had the end, since Stop never waits for the agent. Only the record is still to learn of it."""
    if run.writing or (run.cancels.segment and run.turn.ended):
        return
    if run.turn.state == "cancelled" and run.turn.agent_stopped != run.cancels.agent_stopped:
        run.writing = do.Commit(Change(replace(run.turn, agent_stopped=run.cancels.agent_stopped)), record_only=True)
        yield run.writing
    else:
        run.phase = "done"
        yield do.Release()


def _ask_about_readers_at(run: Run) -> float:
    is_due = run.phase == "paused" and not run.audience.asking_elsewhere
    return min(clocks.abandoned_at(run), run.times.retry_at if is_due else clocks.NEVER)


def _due_at(run: Run) -> float:
    times = [_ask_about_readers_at(run)]
    if run.phase in WATCHED:
        times.append(run.under_way.look_at)
    if run.phase == "reattaching" and run.reconnection:
        times.append(reattaching.due_at(run, run.reconnection))
    if run.phase == "backing_off":
        times.append(run.times.retry_at)
    return min(times)


def _wait_is_over(run: Run) -> bool:
    if run.phase == "paused":
        return run.halt is not None or run.leaving or not unattended.must_pause(run, run.turn)
    has_better_credential = run.credentials.is_new and run.turn.waiting_for == "credential"
    return run.now >= run.times.retry_at or run.halt is not None or has_better_credential or next_step.must_move(run)


Rule = Callable[[Run, Any], Iterable[Command] | None]
Row = tuple[tuple[Phase, ...], Rule, tuple[Phase, ...]]
_CONNECTED: tuple[Phase, ...] = ("sending", "streaming", "reattaching")
_DECIDED: tuple[Phase, ...] = ("preparing", "backing_off", "paused", "ended")

# fmt: off
TABLE: dict[type[inputs.Input], Row] = {
    # Input                       In these phases    It means                     It may lead to
    inputs.Begun:                (("new",),          sending.begin,               ("preparing",)),
    inputs.Adopted:              (("new",),          adopting.adopt,              ("deciding", "reattaching")),
    inputs.Prepared:             (("preparing",),    sending.send,                ("checking", "sending")),
    inputs.Accepted:             (("sending", "reattaching"), sending.accept,     ("streaming",)),
    inputs.RunNamed:             (("streaming",),    reattaching.note_run,        ()),
    inputs.AgentRestarted:       (("streaming",),    reattaching.note_restart,    ()),
    inputs.Progressed:           (("streaming",),    sending.progress,            ("cutting", "closing")),
    inputs.TimerFired:           (HOLDING,           sending.look,                ("cutting", "closing")),
    inputs.Disconnected:         (_CONNECTED, reattaching.lose_connection, ("reattaching", "closing", "deciding")),
    inputs.Reattached:           (("reattaching",),  reattaching.note_reattached, ("streaming",)),
    inputs.AgentCancelled:       (UNDONE,            reattaching.note_cancelled,  ("closing", "reattaching")),
    inputs.SegmentEnded:         ((*IN_SEGMENT, "closing"), sending.end_segment,  ("deciding",)),
    inputs.Committed:            (UNDONE,            committing.committed,        _DECIDED),
    inputs.RecordChanged:        (UNDONE,            committing.record_changed,   ("done",)),
    inputs.Lost:                 (UNDONE,            committing.lose,             ("done",)),
    inputs.DataRefused:          (UNDONE,            committing.refuse_data,      ("done",)),
    inputs.Nudged:               (HOLDING,           committing.nudge,            ()),
    inputs.StopRequested:        (HOLDING,           early_end.stop,              ()),
    inputs.Draining:             (HOLDING,           early_end.drain,             ()),
    inputs.ShuttingDown:         (HOLDING,           early_end.shut_down,         ()),
    inputs.StoreLost:            (HOLDING,           early_end.store_lost,        ()),
    inputs.CallerStoppedWaiting: (HOLDING,           audience.stop_waiting,       ()),
    inputs.CredentialOffered:    (HOLDING,           audience.take_credential,    ()),
    inputs.ReadersChanged:       (HOLDING,           audience.note_reader,        ()),
    inputs.Polled:               (HOLDING,           audience.note_poll,          ()),
    inputs.ReadersReported:      (HOLDING,           audience.judge_readers,      ()),
}

# A phase, and those from which it may be reached after any input.
MOVES: dict[Phase, tuple[Phase, ...]] = {
    "closing":  (*IN_SEGMENT, "deciding"),               # The turn must end, or its run cannot be rejoined.
    "deciding": (*_CONNECTED, "backing_off", "paused"),  # It is left to another holder, or its wait is over.
    "sending":  ("checking",),
    "done":     ("ended",),
}
# fmt: on
