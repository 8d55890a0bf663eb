"""Where an item belongs in the history. Each has a rank, which follows the order that the agent gave."""

from bisect import bisect_right
from itertools import takewhile
from math import inf
from operator import attrgetter, itemgetter

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import call_key, type_of
from proxy.protocol.stitch.listings import Told
from proxy.protocol.wire.jsonio import Json

# How many finished items a late one may move ahead of. Each move costs that many steps.
MAX_OVERTAKEN = 256


class Order:
    """Owns the ids of a segment's newest finished items, in the order in which the agent began them."""

    __slots__ = ("_finished",)

    def __init__(self) -> None:
        self._finished: list[tuple[float, str]] = []

    def add(self, rank: float, item_id: str) -> str | None:
        """Gives the id of the item that this one belongs ahead of, if it finished late."""
        finished = self._finished
        position = bisect_right(finished, rank, key=itemgetter(0))
        before = finished[position][1] if position < len(finished) else None
        finished.insert(position, (rank, item_id))
        del finished[:-MAX_OVERTAKEN]
        return before

    def put_back(self, rank: float, item_id: str) -> None:
        self._finished = [each for each in self._finished if each[1] != item_id]
        self.add(rank, item_id)


def ranks_in(pairs: list[tuple[Json, Told | None]]) -> list[float]:
    """For each listed item, a rank just ahead of it and of the later ones, as far as the stream told of them."""
    ranks = []
    rank = inf
    for _, told in reversed(pairs):
        rank = min(rank, told.rank - 0.5) if told and told.rank else rank
        ranks.append(rank)
    ranks.reverse()
    # Where the listing and the stream disagree, a result still follows its call.
    of_calls: dict[str, float] = {}
    for position, (item, told) in enumerate(pairs):
        if call_kind(item):
            of_calls[call_key(item)] = told.rank if told else 0
        elif result_kind(item):
            ranks[position] = max(ranks[position], of_calls.get(call_key(item), 0))
    return ranks


def announced_early(pairs: list[tuple[Json, Told | None]], told: list[Told]) -> tuple[Told | None, list[Told]]:
    """The last message, and the items that began after it but are listed ahead of it. One must have finished first."""
    positions = {each: position for position, (_, each) in enumerate(pairs) if each}
    recent = [each for each in told if each.entry or each.draft][-MAX_OVERTAKEN:]
    answer = next((each for each in reversed(recent) if type_of(each.item) == "message"), None)
    if answer is None or answer not in positions:
        return None, []
    later = sorted((each for each in recent if each.rank > answer.rank), key=attrgetter("rank"))
    # A listing may leave out results, which stay with their calls.
    ahead = list(takewhile(lambda each: positions.get(each, -1) < positions[answer], later))
    finished_first = {each for each in recent[: recent.index(answer)] if each.entry and each in positions}
    return (None, []) if finished_first.isdisjoint(ahead) else (answer, ahead)
