"""Who is there for the turn: its first caller, its readers, and the credentials that they show."""

from proxy.turn.machine import clocks, early_end
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commands
from proxy.turn.model.run import Run
from proxy.turn.rules import unattended


def stop_waiting(run: Run, _: inputs.CallerStoppedWaiting) -> Commands:
    run.audience.caller_waiting = False
    # The id of a turn that may be about to vanish must not go out.
    if not (run.writing and run.writing.change.discard):
        yield do.AnswerCaller()


def take_credential(run: Run, _: inputs.CredentialOffered) -> None:
    run.credentials.at_hand = run.credentials.is_new = True


def note_reader(run: Run, event: inputs.ReadersChanged) -> None:
    run.audience.followed = event.followed
    run.audience.seen_at = run.now
    run.audience.asked_after = False


def note_poll(run: Run, _: inputs.Polled) -> None:
    run.audience.seen_at = run.now
    run.audience.asked_after = True


def judge_readers(run: Run, event: inputs.ReadersReported) -> None:
    run.audience.asking_elsewhere = False
    run.audience.seen_at = max(run.audience.seen_at, run.now - min(event.unseen_for, event.store_up_for))
    if run.phase == "paused":
        run.audience.asked_after |= event.unseen_for < unattended.SIGHTING_LASTS
        run.times.retry_at = run.now + unattended.ASK_EVERY
    if run.now >= clocks.abandoned_at(run):
        cause = f"nobody followed the turn for {run.limits.abandon_after:g} s (abandon_after)"
        early_end.stop(run, inputs.StopRequested(cause))
