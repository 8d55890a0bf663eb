"""Observers see each input and command of each turn, and change nothing. This one writes the log lines."""

from collections.abc import Callable

import structlog

from proxy.logs import logger
from proxy.turn.model import commands, inputs
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Run

Message = inputs.Input | commands.Command
# An input comes with the run as it was before it, and a command with the run as it is after.
Observer = Callable[[Run, Message], None]


def write_log(run: Run, message: Message) -> None:
    turn = run.turn
    match message:
        case inputs.Begun():
            logger_of(turn).info("turn_started", background=turn.request.background)
        case inputs.Adopted(forced=forced):
            logger_of(turn).info("turn_taken", epoch=turn.epoch, forced=forced)
        case inputs.Committed(change) if run.writing and not run.writing.record_only:
            _log_change(run, change)
        case commands.Release(lost=True):
            logger_of(turn).warning("turn_lost")


def _log_change(run: Run, change: Change) -> None:
    turn = change.turn
    status = run.outcome and run.outcome.status
    log = logger_of(turn).bind(segments=turn.segments)
    if change.discard:
        log.info("turn_refused", status=status)
    elif turn.ended:
        # The detail stays out of the log: an agent's error may quote the prompt.
        code = turn.failure.code if turn.failure else ""
        log.info("turn_ended", state=turn.state, code=code, status=status, stopped_by=turn.stopped_by)
    elif turn.holder is None:
        log.info("turn_released", waiting_for=turn.waiting_for)
    elif change.retry_in is not None:
        failure = run.outcome and run.outcome.failure
        log.info("retrying", code=failure and failure.code, delay=round(change.retry_in, 3))
    else:
        log.info("segment_marked", reason=turn.planned and turn.planned.reason)


def logger_of(turn: Turn) -> structlog.typing.FilteringBoundLogger:
    """For every line about a turn."""
    names = {"turn": turn.id, "owner": turn.shown_owner, "route": turn.request.route}
    bound: structlog.typing.FilteringBoundLogger = logger.bind(**names)
    return bound
