"""What format 3 changes in each turn of formats 1 and 2. A rule edits the turn in place."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from proxy.config.settings import Route
from proxy.protocol.wire.jsonio import Json
from proxy.store.entries import Entries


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


# They run in this order, on one turn at a time, oldest first.
RULES: list[Callable[[OldTurn], Awaitable[None]]] = []
