"""What format 3 changes in each turn of formats 1 and 2. A rule edits the turn in place."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from proxy.config.agent_identity import identity_of
from proxy.config.route import Route
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.wire.jsonio import Json
from proxy.store.entries import Entries
from proxy.turn.history import recognition
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import turn_from_json


@dataclass(frozen=True)
class OldTurn:
    id: str
    record: Json
    request: Json
    # Reads items inside the migration's transaction.
    entries: Entries
    routes: Sequence[Route]
    # New values for other columns of the turn's row.
    columns: dict[str, object] = field(default_factory=dict)


async def _bind_to_agent(old: OldTurn) -> None:
    """Only its route's name and kind were stored. If those no longer fit, it is bound to none and goes to no agent."""
    request = old.request
    for route in old.routes:
        is_same = (route.name, route.agent) == (request["route"], request.get("agent", "supervisor"))
        if is_same and (route.credentials == "forward" or not request["needs_caller"]):
            request["agent_identity"] = identity_of(route, request["path"], request["body"])


async def _key_for_recognition(old: OldTurn) -> None:
    """The history as its client had it is gone, so the key has only its length. It names no user headers."""
    old.columns["text_digest"] = None
    if not (old.request.pop("history_digest", "") and old.request["store"]):
        return
    # A turn whose history is no longer whole gets no key.
    with contextlib.suppress(RequestError):
        inputs = [each.shown for each in await old.entries.up_to(old.id) if each.kind == "input" and each.shown]
        own = with_revisions(await old.entries.of_turn(old.id))
        old.request["history_digest"] = recognition.length_of(inputs)
        output = [each.shown for each in own if each.kind == "output" and each.shown]
        old.columns["text_digest"] = recognition.digest_at_end(turn_from_json(old.record, old.request), output)


# They run in this order, on one turn at a time, oldest first.
RULES: list[Callable[[OldTurn], Awaitable[None]]] = [_bind_to_agent, _key_for_recognition]
