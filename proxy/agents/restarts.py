"""An agent that crashed may run its handler again, into the same log."""

from collections.abc import Sequence

from proxy.agents.interface import BrokenLogError
from proxy.protocol.model.items import type_of
from proxy.protocol.wire.jsonio import Json

AGENT_RESTARTED = "agent_restarted"


def has_message(items: Sequence[Json]) -> bool:
    return any(type_of(item) == "message" for item in items)


def require_no_text(items: Sequence[Json]) -> None:
    """Text cannot be taken back from a client, and the new attempt may tell it all again."""
    if has_message(items):
        raise BrokenLogError("the agent started its run again, after some of its text was shown", "restarted")
