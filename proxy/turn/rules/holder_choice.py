"""Which instance holds a turn, and what others may ask of it."""

from dataclasses import replace

from proxy.turn.model.record import Turn

# Another instance may take a turn by force this long after asking it to stop.
FORCE_AFTER = 1.0


def taken(turn: Turn, instance: str) -> Turn:
    return replace(turn, holder=instance, epoch=turn.epoch + 1)


def needs_gap(before: Turn) -> bool:
    """Whether the former holder may have shown deltas that it never stored. A waiting turn streams none."""
    return before.holder is not None and (before.state == "running" or before.marked)


def is_free_to_run(turn: Turn) -> bool:
    """Handed over, and any instance can go on with it."""
    return turn.holder is None and (turn.state == "running" or turn.waiting_for == "agent")


def was_refused(turn: Turn) -> bool:
    """It waits, with no holder, because the agent refused its credential."""
    return turn.holder is None and turn.waiting_for == "credential" and turn.refused_credential is not None


def wants_credential(turn: Turn, fingerprint: str) -> bool:
    """Whether the instance that was shown this credential should take the turn."""
    if turn.waiting_for != "credential" or not turn.request.needs_caller:
        return False
    is_new = turn.refused_credential != fingerprint
    if turn.holder:
        return is_new and not turn.marked
    # Answers are tried again and again, even with the credential that was refused.
    return is_new or (turn.planned is not None and turn.planned.reason == "answers" and not turn.marked)


def wakes_with(turn: Turn, fingerprint: str) -> bool:
    """Whether its owner's request about something else should give the turn this credential."""
    # A foreground turn that was handed over needs a holder to be abandoned. Until then it counts against its owner.
    was_handed_over = turn.holder is None and turn.refused_credential is None
    is_new = turn.refused_credential != fingerprint
    return (turn.request.background or was_handed_over) and is_new and wants_credential(turn, fingerprint)


def asked_to_stop(turn: Turn, cause: str, by: str | None = None) -> Turn:
    return turn if turn.ended or turn.stop else replace(turn, stop=cause, stopped_by=by, nudged=True)
