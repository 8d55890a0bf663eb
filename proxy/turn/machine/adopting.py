"""What a new holder makes of a turn that it took from the store."""

from proxy.turn.machine import committing, next_step, reattaching, sending
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.run import Abilities, Attempt, Halt, Outcome, Run

_SEQUENCE_GAP = 1_000_000


def reads_on(agent: Abilities, event: inputs.Adopted) -> bool:
    """Whether the marked segment's run is read again, so that its open items stay open."""
    return agent.reattaches and event.agent_run is not None and not event.left_as and _may_add_to_items(event)


def closes_items(agent: Abilities, event: inputs.Adopted) -> bool:
    return _may_add_to_items(event) and not reads_on(agent, event)


def sequence_gap(agent: Abilities, event: inputs.Adopted) -> int:
    """Skips any delta that readers saw and the store did not. A turn that can reattach shows none such."""
    return _SEQUENCE_GAP if event.forced and not agent.reattaches else 0


def adopt(run: Run, event: inputs.Adopted) -> Commands:
    turn = run.turn
    run.phase = "deciding"
    run.items = event.items
    run.edits = turn.edits
    run.audience.seen_at = run.now
    run.refusals = event.refused.times if event.refused else 0
    run.halt = _obstacle(run, event)
    committing.take_record(run, turn)
    if not turn.marked:
        return
    # A segment's additions are the first thing stored after its mark, and only once the agent has accepted it.
    accepted = event.entry_count > turn.entry_count or event.agent_run is not None
    run.attempt = Attempt(run.now, is_sent=True, accepted=accepted, agent_run=event.agent_run)
    if event.left_as:
        yield from _end_as_left(run, event.left_as)
    elif reads_on(run.agent, event):
        if not run.halt and (waited := next_step.waited_too_long(run, turn)):
            run.halt = Halt(waited)
        reattaching.begin(run, "the instance that read it stopped")
        if not (run.credentials.at_hand or run.halt):
            yield reattaching.detach(run)
    elif run.agent.knows_repeats and not accepted:
        run.outcome = Outcome("unsent")
    else:
        run.outcome = Outcome("broken", Failure("proxy_interrupted", "the instance that ran the segment stopped"))
        yield from sending.leave_run(run)


def _may_add_to_items(event: inputs.Adopted) -> bool:
    """An open item's last event would repeat all of its text, which the store may just have refused."""
    return event.refused is None or event.refused.times == 1


def _obstacle(run: Run, event: inputs.Adopted) -> Halt | None:
    if event.history_error:
        return Halt(Failure("agent_request_rejected", event.history_error))
    if not event.has_route:
        gone = f"the route {run.turn.request.route!r} no longer leads to the agent that the turn began with"
        return Halt(Failure("agent_unavailable", gone))
    if run.turn.queued and run.turn.queued.dropped:
        return Halt(Failure("turn_not_run", run.turn.queued.dropped))
    return Halt(Failure("turn_not_stored", event.refused.reason)) if event.refused else None


def _end_as_left(run: Run, left_as: str) -> Commands:
    """The last holder closed the segment, and stopped before the record had what follows from that."""
    if left_as == reattaching.FOR_A_STEER:
        run.outcome = Outcome("cut")
        return
    failure = Failure(left_as, "the instance that closed the segment stopped before it had stored the cause")
    run.outcome = Outcome("broken", failure)
    if left_as == "cancelled":
        run.halt = run.halt or Halt(failure)
    yield from sending.leave_run(run)
