"""Looks up what a client sends back: items that it names by id, and whole histories."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from proxy.gateway.callers import Caller
from proxy.protocol.model.ids import MAX_ID_LENGTH
from proxy.protocol.model.items import Entry, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store import TurnStore
from proxy.turn.history import recognition, resending
from proxy.turn.model.record import Request

# What a UUID or another random id has, and a counter, a clock or a name has not: a long mix of letters and digits.
_RANDOM = re.compile(r"(?=[A-Za-z]*[0-9]+[A-Za-z]+[0-9])[0-9A-Za-z]{24}")


@dataclass(frozen=True)
class Recognised:
    """The digest of a replayed history. If it goes on from a stored turn: which, and where the new items start."""

    history_digest: str
    parent_id: str | None = None
    new_from: int = 0


async def referenced_by(store: TurnStore, caller: Caller, items: Sequence[Json]) -> dict[str, Entry]:
    """The caller's stored items that an input names by id."""
    ids = resending.referenced_ids(items)
    if caller.is_anonymous:
        # An id is all that such a caller has to show, so one that can be guessed shows nothing.
        ids = [each for each in ids if len(each) <= MAX_ID_LENGTH and _RANDOM.search(each.replace("-", ""))]
    return await store.entries.owned_items(await caller.reached_owners(), ids) if ids else {}


def resolved(items: Sequence[Json], referenced: Mapping[str, Entry]) -> list[Json]:
    found = (referenced.get(string_at(item, "id")) if resending.is_reference(item) else None for item in items)
    return [entry.shown if entry and entry.shown else item for item, entry in zip(items, found, strict=True)]


async def recognise(store: TurnStore, owners: list[str], request: Request, items: Sequence[Json]) -> Recognised:
    """At most four look-ups in an index, however many turns are stored."""
    history_digest, candidates = await off_loop(len(items) > MANY_ITEMS, lambda: recognition.read(request, items))
    for candidate in candidates:
        found = await store.lookups.with_text_digest(owners, candidate.digest)
        if found and (stored := await store.turns.get(found.turn.id)) and stored.output is not None:
            new_from = recognition.new_from(candidate, items, stored.turn, stored.output)
            if new_from is not None:
                return Recognised(history_digest, stored.turn.id, new_from)
    return Recognised(history_digest)
