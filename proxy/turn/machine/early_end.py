"""Ending early: Stop, a drain, a shutdown, and a store that stays away."""

from proxy.turn.machine import next_step
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.run import Run
from proxy.turn.rules.holder_choice import FORCE_AFTER

STORE_PATIENCE = 60
MAX_BACKLOG = 512 * 2**20


def stop(run: Run, event: inputs.StopRequested) -> None:
    if not run.told:
        run.halt = Failure("cancelled", event.cause)
        run.stopped_by = event.by
        # A Stop that the record has came through the store, so the store is there to take the end.
        if run.tell_at is None and not run.turn.stop:
            run.tell_at = run.now + FORCE_AFTER


def shut_down(run: Run, _: inputs.ShuttingDown) -> None:
    run.leaving = True
    run.halt = run.halt or Failure("proxy_interrupted", "the instance was shut down before the turn's end")


def store_lost(run: Run, event: inputs.StoreLost) -> None:
    expired = event.down_for > STORE_PATIENCE or event.backlog > MAX_BACKLOG
    if expired and not run.halt:
        run.halt = Failure("proxy_interrupted", f"the store was down for {event.down_for:.0f} s: {event.cause}")
    if not run.told and (expired or (run.tell_at is not None and event.down_for >= FORCE_AFTER)):
        run.tell_at = run.now


def tell_end(run: Run, event: inputs.Recalled) -> Commands:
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
    run.told = True
    run.caller_waiting = False
    yield do.TellEnd(next_step.advance(run).events)


def drain(run: Run, _: inputs.Draining) -> None:
    run.leaving = True
