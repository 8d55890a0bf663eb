"""The rules about time: time-outs, stalls, the cut for a steer, and turns that nobody follows."""

from proxy.protocol.model.events import notice
from proxy.turn.model.commands import Append, Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.inputs import Progress
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Outcome, Run
from proxy.turn.rules import steering

SILENCE_AT_END = 2
NEVER = float("inf")


def reason_to_close(run: Run, progress: Progress) -> Outcome | None:
    if run.phase == "streaming" and progress.between_steps and wants_cut(run):
        return Outcome("cut")
    return next((outcome for left, outcome in _deadlines(run, progress) if left <= 0), None)


def wants_cut(run: Run) -> bool:
    steer = steering.in_state(run.turn, "pending")
    # Until the agent has named its run, there is nothing to cancel.
    can_stop = not run.cancels.unconfirmed and (run.under_way.agent_run is not None or not run.agent.can_cancel)
    return steer is not None and steer.at == "step" and can_stop and run.turn.segments < run.max_segments


def look_for_stall(run: Run, progress: Progress) -> Commands:
    """Note a stall or its end, and when the segment needs its next look."""
    attempt = run.under_way
    left = run.limits.stall_after - progress.since_event
    if progress.is_ending or progress.silence_expected or not (run.turn.state == "running" or attempt.accepted):
        left = run.limits.stall_after
    if left <= 0 and attempt.stalled_since is None:
        attempt.stalled_since = run.now - progress.since_event
        run.out_of_step = True
        yield Append(Change(run.turn, [notice("stalled", stalled_since=attempt.stalled_since)]))
    waits = [NEVER if attempt.stalled_since else left, *(each for each, _ in _deadlines(run, progress))]
    attempt.look_at = run.now + min(waits)


def clear_stall(run: Run) -> Commands:
    if run.under_way.stalled_since is not None:
        run.under_way.stalled_since = None
        run.out_of_step = True
        yield Append(Change(run.turn, [notice("active")]))


def abandoned_at(run: Run) -> float:
    """The clock starts again when a waiting turn resumes."""
    turn = run.turn
    # A turn that was handed over in a pause is still `waiting` on the record, though it has its credential.
    is_waiting = turn.state != "running" and run.phase != "paused"
    if turn.request.background or is_waiting or run.halt or run.audience.followed or run.audience.asking_elsewhere:
        return NEVER
    return max(run.audience.seen_at, turn.since) + run.limits.abandon_after


def _deadlines(run: Run, progress: Progress) -> list[tuple[float, Outcome]]:
    """The seconds left until each limit, and how the segment then ends."""
    limits = run.limits
    too_long = Failure("turn_limit_reached", f"max_duration is {run.max_duration:g} s")
    deadlines = [(run.max_duration - run.turn.running_time(run.now), Outcome("broken", too_long))]
    if limits.idle_timeout:
        silent = Failure("agent_timeout", f"the agent sent nothing for {limits.idle_timeout:g} s (idle_timeout)")
        deadlines.append((limits.idle_timeout - progress.since_bytes, Outcome("broken", silent)))
    if progress.is_ending:
        deadlines.append((SILENCE_AT_END - progress.since_event, Outcome("complete")))
    return deadlines
