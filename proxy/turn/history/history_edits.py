"""The record of what the proxy changed in the agent's history."""

from collections import Counter
from collections.abc import Sequence

from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.repair import Edit

MAX_IDS = 50


def merged(recorded: Json, edits: Sequence[Edit]) -> Json:
    """Each segment repeats the edits of the last. So they are joined as sets, and merging twice changes nothing."""
    result = dict(recorded)
    for kind in dict.fromkeys(kind for kind, _ in edits):
        known = recorded.get(kind, {"count": 0, "ids": []})
        ids = Counter[str](known["ids"]) | Counter(item_id for each, item_id in edits if each == kind)
        result[kind] = {"count": max(known["count"], ids.total()), "ids": list(ids.elements())[:MAX_IDS]}
    return result
