"""The rules for an agent whose run outlives its connection: reading on from its log, and cancelling it."""

from dataclasses import replace

from proxy.protocol.model.events import notice
from proxy.turn.machine.clocks import NEVER
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Command, Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Outcome, Reconnection, Run
from proxy.turn.rules import unattended

FOR_A_STEER = "steered"
# A connection that lasted this long was sound, even if the agent had nothing to say.
_SOUND_AFTER = 5
_LONGEST_PAUSE = 5
# The last try may still be under way when `retry_for` is over.
_LAST_TRY = 10


def can_reattach(run: Run) -> bool:
    return run.agent.reattaches and run.under_way.agent_run is not None


def can_leave(run: Run) -> bool:
    """Whether another holder could go on with the segment under way, by reading on or by sending it again."""
    if run.attempt and run.attempt.accepted:
        return run.phase in ("streaming", "reattaching") and can_reattach(run)
    return run.phase in ("sending", "reattaching") and run.agent.knows_repeats


def note_run(run: Run, event: inputs.RunNamed) -> None:
    run.under_way.agent_run = event.agent_run


def note_restart(run: Run, event: inputs.AgentRestarted) -> None:
    run.under_way.restarts = event.count
    run.out_of_step = True


def begin(run: Run, detail: str) -> Reconnection:
    run.phase = "reattaching"
    run.under_way.look_at = run.now
    run.reconnection = Reconnection(run.now, detail, retry_at=run.now)
    return run.reconnection


def lose_connection(run: Run, event: inputs.Disconnected) -> Commands:
    was_sound = event.had_news or (run.phase == "streaming" and run.now - run.under_way.attached_at >= _SOUND_AFTER)
    lost = run.reconnection if run.reconnection and not was_sound else begin(run, event.detail)
    lost.because = event.detail
    run.phase = "reattaching"
    may_renew = event.can_renew and not run.credentials.renewed
    run.credentials.renewed = event.can_renew
    if may_renew:
        lost.retry_at = run.now
    elif event.status in (401, 403):
        denied = Outcome("broken", Failure("agent_credential_expired", event.detail), credential=event.credential)
        waits = unattended.may_wait_for_credential(run, run.turn, denied)
        yield detach(run, denied) if waits else close(run, denied)
    elif event.status and not _may_pass(event.status):
        yield _give_up(run, lost)
    else:
        pause = min(_LONGEST_PAUSE, 0.05 * 2 ** min(lost.tries, 10)) if lost.tries else 0
        lost.retry_at = run.now + max(pause, event.retry_after or 0)


def try_or_give_up(run: Run, lost: Reconnection) -> Commands:
    if run.now >= _ends_at(run, lost) and lost.tries:
        yield _give_up(run, lost)
    elif run.now >= lost.retry_at:
        lost.retry_at = NEVER
        lost.tries += 1
        yield do.Reattach()


def due_at(run: Run, lost: Reconnection) -> float:
    return min(lost.retry_at, _ends_at(run, lost))


def note_reattached(run: Run, _: inputs.Reattached) -> Commands:
    run.phase = "streaming"
    run.under_way.attached_at = run.under_way.look_at = run.now
    run.credentials.renewed = False
    names = ["resumed", "reattached"] if run.turn.state == "waiting" else ["reattached"]
    run.out_of_step |= run.turn.state == "waiting"
    yield do.Append(Change(run.turn, [notice(name, segment=run.turn.segments) for name in names]))


def detach(run: Run, because: Outcome | None = None) -> Command:
    """Leave the segment running, for the next holder to read on."""
    run.phase = "deciding"
    run.outcome = replace(because or Outcome("detached"), kind="detached")
    return do.Detach()


def close(run: Run, outcome: Outcome) -> Command:
    run.phase = "closing"
    run.outcome = outcome
    left_as = outcome.failure.code if outcome.failure else FOR_A_STEER if outcome.kind == "cut" else None
    return do.CloseAgent(left_as if can_reattach(run) else None)


def cut(run: Run) -> Commands:
    """For a steer. A run that went on beside its successor would do its work twice, so it is cancelled first."""
    if can_reattach(run):
        run.phase = "cutting"
        yield do.Detach()
        yield from cancel(run)
    else:
        yield close(run, Outcome("cut"))


def cancel(run: Run) -> Commands:
    if run.agent.can_cancel and run.cancels.segment != run.turn.segments:
        run.cancels.segment = run.turn.segments
        yield do.CancelAgent(run.under_way.agent_run)


def note_cancelled(run: Run, event: inputs.AgentCancelled) -> Commands:
    if event.segment != run.cancels.segment:
        return
    run.cancels.segment = None
    if run.phase == "cutting" and event.stopped:
        run.under_way.is_sent = False
        yield close(run, Outcome("cut"))
    elif run.phase == "cutting":
        run.cancels.unconfirmed = True
        run.out_of_step = True
        begin(run, "the agent did not confirm the cancel for a steer")
    elif event.segment == run.turn.segments:
        run.cancels.agent_stopped = event.stopped


def _may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _ends_at(run: Run, lost: Reconnection) -> float:
    return lost.since + run.limits.retry_for + (_LAST_TRY if lost.retry_at == NEVER else 0)


def _give_up(run: Run, lost: Reconnection) -> Command:
    detail = f"the agent's run could not be rejoined: {lost.because}"
    return close(run, Outcome("broken", Failure("agent_connection_lost", detail)))
