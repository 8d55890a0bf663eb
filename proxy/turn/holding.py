"""Which instance holds a turn, and what others may ask of it."""

from dataclasses import replace

from proxy.turn.record import Turn

# Whoever takes a turn by force skips this far, past any delta that readers saw and the store did not.
SEQUENCE_GAP = 1_000_000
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


def wants_credential(turn: Turn, fingerprint: str) -> bool:
    """Whether the instance that was shown this credential should take the turn."""
    return (
        turn.waiting_for == "credential"
        and turn.request.needs_caller
        and not turn.marked
        and (turn.holder is None or turn.refused_credential != fingerprint)
    )


def asked_to_stop(turn: Turn, cause: str) -> Turn:
    return turn if turn.ended or turn.stop else replace(turn, stop=cause, nudged=True)
