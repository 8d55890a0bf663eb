"""What a new holder makes of a turn that it took from the store."""

from proxy.turn.machine import committing, next_step, outcomes, reattaching, sending
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities, Outcome, Run

# Whoever takes a turn by force skips this far, past any delta that readers saw and the store did not.
_SEQUENCE_GAP = 1_000_000


def reads_on(agent: Abilities, event: inputs.Adopted) -> bool:
    """Whether the marked segment's run is read again, so that its open items stay open."""
    return agent.reattaches and event.agent_run is not None and not event.left_as and may_add_to_items(event)


def may_add_to_items(event: inputs.Adopted) -> bool:
    """An open item's last event would repeat all of its text, which the store may just have refused."""
    return not (event.obstacle and event.obstacle.kind == "end_not_stored")


def sequence_gap(turn: Turn, agent: Abilities, event: inputs.Adopted) -> int:
    """A turn that goes on makes the same events again. One that ends here must pass all that a told end showed."""
    goes_on = agent.reattaches and not (turn.stop or event.left_as or event.obstacle)
    return _SEQUENCE_GAP if event.forced and not goes_on else 0


def adopt(run: Run, event: inputs.Adopted) -> Commands:
    run.phase = "deciding"
    run.items = event.items
    run.accepted = event.accepted
    run.edits = run.turn.edits
    run.seen_at = run.now
    run.agent_run = event.agent_run
    run.request_out = run.turn.marked
    run.open_calls = event.open_calls
    if event.obstacle:
        run.halt = outcomes.failure_of(event.obstacle)
        run.obstacle = event.obstacle.kind
    committing.take_record(run, run.turn)
    if not run.turn.marked:
        return
    if event.left_as:
        yield from _end_as_left(run, event.left_as)
    elif reads_on(run.agent, event):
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
    run.outcome = Outcome("broken", failure)
    run.halt = run.halt or (failure if left_as == "cancelled" else None)
    yield from sending.leave_run(run)
