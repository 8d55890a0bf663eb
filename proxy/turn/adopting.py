"""What a new holder makes of a turn that it took from the store."""

from proxy.turn import committing, inputs, next_step, outcomes, reattaching, sending
from proxy.turn.commands import Commands
from proxy.turn.failures import Failure
from proxy.turn.run import Outcome, Run


def adopt(run: Run, event: inputs.Adopted) -> Commands:
    run.phase, run.items, run.accepted = "deciding", event.items, event.accepted
    run.edits, run.seen_at, run.agent_run = run.turn.edits, run.now, event.agent_run
    run.request_out, run.open_calls = run.turn.marked, event.open_calls
    if event.obstacle:
        run.halt, run.obstacle = outcomes.failure_of(event.obstacle), event.obstacle.kind
    committing.take_record(run, run.turn)
    if not run.turn.marked:
        return
    if event.left_as:
        yield from _end_as_left(run, event.left_as)
    elif reattaching.can_reattach(run) and run.obstacle != "end_not_stored":
        run.halt = run.halt or next_step.waited_too_long(run, run.turn)
        reattaching.begin(run, "the instance that read it stopped")
        if not (run.has_credential or run.halt):
            yield reattaching.detach(run)
    elif run.agent.knows_repeats and not run.accepted:
        run.outcome = Outcome("unsent")
    else:
        run.outcome = Outcome("broken", Failure("proxy_interrupted", "the instance that ran the segment stopped"))
        yield from sending.leave_run(run)


def _end_as_left(run: Run, left_as: str) -> Commands:
    """The last holder closed the segment, and stopped before the record had what follows from that."""
    if left_as == reattaching.FOR_A_STEER:
        run.outcome = Outcome("cut")
        return
    failure = Failure(left_as, "the instance that closed the segment stopped before it had stored the cause")
    run.outcome, run.halt = Outcome("broken", failure), run.halt or (failure if left_as == "cancelled" else None)
    yield from sending.leave_run(run)
