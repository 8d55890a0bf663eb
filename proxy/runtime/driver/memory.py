"""What a holder keeps in memory of a turn, and how it gets that back from the store."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.protocol import jsonio, sse
from proxy.protocol.ids import Ids
from proxy.protocol.items import Entry
from proxy.protocol.output import Output
from proxy.protocol.stitcher import Stitcher, Style
from proxy.store import TurnStore
from proxy.turn.change import Change
from proxy.turn.record import Turn
from proxy.turn.transcript import AgentHistory


class TurnMemory:
    """Owns the turn's output so far, the history for the agent, and the stitcher that adds to both."""

    __slots__ = ("history", "output", "stitcher")

    def __init__(self, turn: Turn, ids: Ids, output: Output, history: AgentHistory) -> None:
        options = turn.request.options
        style = Style(options.events == "full", options.next_actions, options.approvals == "client")
        self.output = output
        self.history = history
        self.stitcher = Stitcher(ids, output, style, history.extend)

    def take_in(self, change: Change) -> None:
        self.output.items += change.new_items
        self.history.extend(change.entries)


@dataclass(frozen=True)
class Replay:
    output: Output
    next_sequence: int
    size: int


async def replay(store: TurnStore, turn_id: str) -> Replay:
    """Fold a turn's stored log."""
    output, cursor, size = Output(), -1, 0
    while (page := await store.events.read(turn_id, cursor)).frames:
        for payload in sse.payloads_of(page.frames):
            output.apply(jsonio.loads(payload))
        cursor, size = page.cursor, size + len(page.frames)
    return Replay(output, cursor + 1, size)


async def earlier_entries(
    store: TurnStore, conversation_id: str | None, parent_id: str | None, turn_id: str
) -> list[Entry]:
    if conversation_id:
        return await store.entries.of_conversation(conversation_id, but_turn=turn_id)
    return await store.entries.up_to(parent_id) if parent_id else []


def ids_for(turn_id: str, conversation_id: str | None, earlier: Sequence[Entry], own: Sequence[Entry] = ()) -> Ids:
    """A conversation is one list, so its ids are unique across turns."""
    return Ids(turn_id, [*earlier, *own] if conversation_id else own)
