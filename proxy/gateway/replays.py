"""Looks up what a client sends back: items that it names by id, and whole histories."""

import re
from collections.abc import Sequence
from dataclasses import replace

from proxy.gateway.callers import Caller
from proxy.protocol.model.ids import MAX_ID_LENGTH
from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store import TurnStore
from proxy.turn.history import recognition, resending, rewording, text_answers
from proxy.turn.history.recognition import Reading
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Request
from proxy.turn.rules.opening import Past

# What a UUID or another random id has, and a counter, a clock or a name has not: a long mix of letters and digits.
_RANDOM = re.compile(r"(?=[A-Za-z]*[0-9]+[A-Za-z]+[0-9])[0-9A-Za-z]{24}")
# For each key. Each takes the reading of a whole history.
_MOST_COMPARED = 4


async def referenced_by(store: TurnStore, caller: Caller, items: Sequence[Json]) -> dict[str, Entry]:
    """The caller's stored items that an input names by id."""
    ids = resending.referenced_ids(items)
    if caller.is_anonymous:
        # An id is all that such a caller has to show, so one that can be guessed shows nothing.
        ids = [each for each in ids if len(each) <= MAX_ID_LENGTH and _RANDOM.search(each.replace("-", ""))]
    return await store.entries.owned_items(await caller.reached_owners(), ids) if ids else {}


async def recognise(store: TurnStore, owners: list[str], request: Request, items: list[Json]) -> Past:
    """What a replayed history goes on from. It takes a few look-ups in an index, however many turns are stored."""
    history_digest, readings = await off_loop(len(items) > MANY_ITEMS, lambda: recognition.read(request, items))
    for reading in readings:
        keys = [recognition.keys_of(reading, owner, request, items) for owner in owners]
        same, as_long, others = zip(*keys, strict=True)
        # A history that has lost its oldest exchanges is sought only if no whole one matches.
        for tier in ((same, as_long), (others,)):
            found = [await store.lookups.with_keys(each, _MOST_COMPARED + 1) for each in tier]
            is_crowded = len(next(filter(None, found), ())) > _MOST_COMPARED
            turn_ids = () if is_crowded else dict.fromkeys(each for ids in found for each in ids)
            matches = [past for each in turn_ids if (past := await _compared(store, each, reading, request, items))]
            if is_crowded or len(matches) > 1:
                return Past(history_digest=history_digest, edits=[("history_ambiguous", "")])
            if matches:
                return replace(matches[0], history_digest=history_digest)
    return Past(history_digest=history_digest)


async def _compared(
    store: TurnStore, turn_id: str, reading: Reading, request: Request, items: list[Json]
) -> Past | None:
    stored = await store.turns.get(turn_id)
    if not stored or not (end := recognition.new_from(reading, request, items, stored.turn, stored.output or [])):
        return None
    try:
        earlier = await store.entries.up_to(turn_id)
    except RequestError:
        # A part of it was deleted, or it is too long to build on.
        return None
    has_code = text_answers.asks(stored.turn)
    is_large = len(earlier) + end > MANY_ITEMS
    changes = await off_loop(is_large, lambda: rewording.rewordings(earlier, items[:end], has_code))
    return None if changes is None else Past(stored.turn, earlier, end, changes, [("history_recognised", turn_id)])
