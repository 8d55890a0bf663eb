"""The rules for a turn that nobody follows: it pauses in the foreground, and waits for a token in the background."""

from proxy.turn.model.record import Turn
from proxy.turn.model.run import Outcome, Run

ASK_EVERY = 0.5
# Other instances report their readers once a second.
SIGHTING_LASTS = 2


def must_pause(run: Run, turn: Turn) -> bool:
    """An app that stops by closing its connection must pay for no new segment. An answer shows that somebody cares."""
    assert turn.planned is not None
    is_new = turn.planned.attempts == 0 and turn.planned.reason != "answers"
    return is_new and not (turn.request.background or run.audience.followed or run.audience.asked_after)


def outlives_a_token(owner: str) -> bool:
    """A token that is itself the owner has no successor."""
    return not owner.startswith("token ")


def may_wait_for_credential(run: Run, turn: Turn, outcome: Outcome) -> bool:
    is_expired = outcome.failure is not None and outcome.failure.code == "agent_credential_expired"
    can_be_renewed = turn.request.needs_caller and outlives_a_token(turn.owner)
    is_alone = turn.request.background and not run.audience.followed
    return is_expired and can_be_renewed and is_alone and not run.halt and not has_waited_enough(run, turn)


def has_waited_enough(run: Run, turn: Turn) -> bool:
    waited = run.now - turn.since if turn.waiting_for == "credential" else 0
    return waited >= run.limits.credential_wait
