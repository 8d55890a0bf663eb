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
    to_duration, to_idle, to_end = _seconds_left(run, progress)
    if to_duration <= 0:
        return Outcome("broken", Failure("turn_limit_reached", f"max_duration is {run.max_duration:g} s"))
    if to_idle <= 0:
        silent = f"the agent sent nothing for {run.limits.idle_timeout:g} s (idle_timeout)"
        return Outcome("broken", Failure("agent_timeout", silent))
    return Outcome("complete") if to_end <= 0 else None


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
    attempt.look_at = run.now + min(NEVER if attempt.stalled_since else left, *_seconds_left(run, progress))


def first_look_at(run: Run) -> float:
    """Before this, no clock can run out on a segment that begins now."""
    return run.now + min(run.limits.stall_after, *_seconds_left(run, Progress()))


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


def _seconds_left(run: Run, progress: Progress) -> tuple[float, float, float]:
    """Until `max_duration`, until `idle_timeout`, and until a segment that is ending counts as over."""
    idle_timeout = run.limits.idle_timeout or NEVER
    return (
        run.max_duration - run.turn.running_time(run.now),
        idle_timeout - progress.since_bytes,
        SILENCE_AT_END - progress.since_event if progress.is_ending else NEVER,
    )
