"""Looks up what a client sends back: items that it names by id, and whole histories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from proxy.gateway.callers import Caller
from proxy.protocol.model.items import Entry, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store import TurnStore
from proxy.turn.history import recognition, resending
from proxy.turn.model.record import Request


@dataclass(frozen=True)
class Recognised:
    """The digest of a replayed history. If it goes on from a stored turn: which, and where the new items start."""

    history_digest: str
    parent_id: str | None = None
    new_from: int = 0


async def referenced_by(store: TurnStore, caller: Caller, items: Sequence[Json]) -> dict[str, Entry]:
    """The caller's stored items that an input names by id."""
    ids = resending.referenced_ids(items)
    return await store.entries.owned_items(await caller.owners(), ids) if ids else {}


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
