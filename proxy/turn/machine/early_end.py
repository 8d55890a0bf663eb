"""Ending early: Stop, a drain, a shutdown, and a store that stays away."""

from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commands
from proxy.turn.model.failures import Failure
from proxy.turn.model.run import Halt, Run

STORE_PATIENCE = 60
MAX_BACKLOG = 512 * 2**20


def stop(run: Run, event: inputs.StopRequested) -> None:
    run.halt = Halt(Failure("cancelled", event.cause), event.by)


def drain(run: Run, _: inputs.Draining) -> None:
    run.leaving = True


def shut_down(run: Run, _: inputs.ShuttingDown) -> None:
    run.leaving = True
    run.halt = run.halt or Halt(Failure("proxy_interrupted", "the instance was shut down before the turn's end"))


def store_lost(run: Run, event: inputs.StoreLost) -> Commands:
    if not run.halt and (event.down_for > STORE_PATIENCE or event.backlog > MAX_BACKLOG):
        run.halt = Halt(Failure("proxy_interrupted", f"the store was down for {event.down_for:.0f} s: {event.cause}"))
    if run.halt:
        # An end is told only once it is stored.
        yield do.SendReadersToStore()
