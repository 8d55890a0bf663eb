"""The rules for an agent whose run outlives its connection: reading on from its log, and cancelling it."""

from dataclasses import replace

from proxy.protocol.model.events import notice
from proxy.turn.machine.clocks import NEVER
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Command, Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Outcome, Run
from proxy.turn.rules import unattended

FOR_A_STEER = "steered"
# A connection that lasted this long was sound, even if the agent had nothing to say.
_SOUND_AFTER = 5
_LONGEST_PAUSE = 5
# The last try may still be under way when `retry_for` is over.
_LAST_TRY = 10


def can_reattach(run: Run) -> bool:
    return run.agent.reattaches and run.agent_run is not None


def can_leave(run: Run) -> bool:
    """Whether another holder could go on with the segment under way, by reading on or by sending it again."""
    if run.accepted:
        return run.phase in ("streaming", "reattaching") and can_reattach(run)
    return run.phase in ("sending", "reattaching") and run.agent.knows_repeats


def note_run(run: Run, event: inputs.RunNamed) -> None:
    run.agent_run = event.agent_run


def note_restart(run: Run, event: inputs.AgentRestarted) -> None:
    run.restarts = event.count
    run.out_of_step = True


def begin(run: Run, detail: str) -> None:
    run.phase = "reattaching"
    run.lost_at = run.now
    run.lost_because = detail
    run.retry_at = run.now
    run.tries = 0
    run.look_at = run.now


def lose_connection(run: Run, event: inputs.Disconnected) -> Commands:
    was_sound = event.had_news or (run.phase == "streaming" and run.now - run.attached_at >= _SOUND_AFTER)
    if run.lost_at is None or was_sound:
        begin(run, event.detail)
    run.phase = "reattaching"
    run.lost_because = event.detail
    may_renew = event.can_renew and not run.renewed
    run.renewed = event.can_renew
    if may_renew:
        run.retry_at = run.now
    elif event.status in (401, 403):
        denied = Outcome("broken", Failure("agent_credential_expired", event.detail), credential=event.credential)
        waits = unattended.may_wait_for_credential(run, run.turn, denied)
        yield detach(run, denied) if waits else close(run, denied)
    elif event.status and not _may_pass(event.status):
        yield _give_up(run)
    else:
        pause = min(_LONGEST_PAUSE, 0.05 * 2 ** min(run.tries, 10)) if run.tries else 0
        run.retry_at = run.now + max(pause, event.retry_after or 0)


def try_or_give_up(run: Run) -> Commands:
    if run.now >= _ends_at(run) and run.tries:
        yield _give_up(run)
    elif run.now >= run.retry_at:
        run.retry_at = NEVER
        run.tries = run.tries + 1
        yield do.Reattach()


def due_at(run: Run) -> float:
    return min(run.retry_at, _ends_at(run))


def note_reattached(run: Run, _: inputs.Reattached) -> Commands:
    run.phase = "streaming"
    run.attached_at = run.now
    run.look_at = run.now
    run.renewed = False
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
    if run.agent.can_cancel and run.cancelling != run.turn.segments:
        run.cancelling = run.turn.segments
        yield do.CancelAgent()


def note_cancelled(run: Run, event: inputs.AgentCancelled) -> Commands:
    if event.segment != run.cancelling:
        return
    run.cancelling = None
    if run.phase == "cutting" and event.stopped:
        run.request_out = False
        yield close(run, Outcome("cut"))
    elif run.phase == "cutting":
        run.runs_on = True
        run.out_of_step = True
        begin(run, "the agent did not confirm the cancel for a steer")
    elif event.segment == run.turn.segments:
        run.agent_stopped = event.stopped


def _may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _ends_at(run: Run) -> float:
    assert run.lost_at is not None
    return run.lost_at + run.limits.retry_for + (_LAST_TRY if run.retry_at == NEVER else 0)


def _give_up(run: Run) -> Command:
    detail = f"the agent's run could not be rejoined: {run.lost_because}"
    return close(run, Outcome("broken", Failure("agent_connection_lost", detail)))
