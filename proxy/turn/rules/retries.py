"""An SDK's retry has no key. It is taken for the newest write, if that says the same and was made just now."""

from collections.abc import Sequence

from proxy.protocol.model.items import Entry
from proxy.turn.model.record import Turn

# Longer than an SDK's tries last while the store or the proxy is away.
_RETRIED_WITHIN = 120
# The OpenAI SDKs wait ten minutes for a reply. An outcome that is much older is no retry's.
START_RETRIED_WITHIN = 900


def repeats_steer(turn: Turn, digest: str, now: float) -> bool:
    if not turn.steering or (newest := turn.steering[-1]).state == "withdrawn":
        return False
    return [*newest.keys.values()][-1:] == [digest] and now - newest.offered_at < _RETRIED_WITHIN


def added_already(added: Sequence[Entry], earlier: Sequence[Entry], changed_at: float, now: float) -> Sequence[Entry]:
    """The entries that the first try stored, if it did."""
    newest = earlier[-len(added) :] if added and now - changed_at < _RETRIED_WITHIN else ()
    is_same = [(each.kind, each.sent) for each in newest] == [(each.kind, each.sent) for each in added]
    return newest if is_same else ()
