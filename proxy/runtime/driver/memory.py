"""What a holder keeps in memory of a turn, and how it gets that back from the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from proxy.protocol.model.ids import Ids
from proxy.protocol.model.items import Entry
from proxy.protocol.model.output import Output
from proxy.protocol.stitch.stitcher import Stitcher, Style
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.driver.catch_up import CatchUp, Sign, sign_of
from proxy.store import TurnStore
from proxy.turn.history.transcript import AgentHistory, output_ids
from proxy.turn.model.inputs import AgentRun
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change


class TurnMemory:
    """Owns the turn's output so far, the history for the agent, and the stitcher that adds to both."""

    def __init__(self, turn: Turn, ids: Ids, output: Output, history: AgentHistory) -> None:
        self.output = output
        self.history = history
        options = turn.request.options
        style = Style(options.next_actions, options.approvals != "hold", turn.request.fills_deltas)
        self.stitcher = Stitcher(ids, output, style, history.extend)

    def take_in(self, change: Change) -> None:
        self.output.items += change.new_items
        self.history.extend(change.entries)

    def become(self, other: "TurnMemory") -> None:
        self.output = other.output
        self.history = other.history
        self.stitcher = other.stitcher


@dataclass(frozen=True)
class StoredRun:
    """What the log has of the marked segment's run, and the output as it stood before it."""

    run: AgentRun
    items_before: list[Json]
    signs: list[Sign] = field(default_factory=list)
    left_as: str | None = None


@dataclass(frozen=True)
class Replay:
    output: Output
    next_sequence: int
    size: int
    stored_run: StoredRun | None


@dataclass(frozen=True)
class Rereading:
    """A memory as it was when the run began. It takes the place of the holder's own once it has caught up."""

    run: AgentRun
    memory: TurnMemory
    catch_up: CatchUp
    # What the store has of the run.
    entries: Sequence[Entry]


async def replay(store: TurnStore, turn_id: str, marked_segment: int | None = None) -> Replay:
    """Fold a turn's stored log."""
    output = Output()
    cursor = -1
    size = 0
    stored_run = None
    while (page := await store.events.read(turn_id, cursor)).frames:
        for payload in sse.payloads_of(page.frames):
            event = jsonio.loads(payload)
            stored_run = run_in(event, output, marked_segment, stored_run)
            output.apply(event)
        cursor = page.cursor
        size = size + len(page.frames)
    return Replay(output, cursor + 1, size, stored_run)


def run_in(event: Json, output: Output, marked_segment: int | None, so_far: StoredRun | None) -> StoredRun | None:
    mark = event.get("agent_run") if event["type"] == "keepalive" else None
    if mark and mark["segment"] == marked_segment:
        return StoredRun(AgentRun(mark["id"], mark["session"]), list(output.items), left_as=mark.get("left_as"))
    if so_far and (sign := sign_of(event)) is not None:
        so_far.signs.append(sign)
    return so_far


def rereading_of(turn: Turn, stored: StoredRun, earlier: Sequence[Entry], own: Sequence[Entry]) -> Rereading:
    # Every segment follows an entry that is not the agent's: the input, a checkpoint's reply, a steer or an answer.
    of_run = list(takewhile(lambda entry: entry.kind in ("output", "revision"), reversed(own)))
    before = own[: len(own) - len(of_run)]
    output = Output()
    output.items = stored.items_before
    memory = remembered(turn, output, earlier, before)
    return Rereading(stored.run, memory, CatchUp(stored.signs, len(of_run)), of_run[::-1])


async def earlier_entries(store: TurnStore, turn: Turn) -> list[Entry]:
    if turn.conversation_id:
        return await store.entries.of_conversation(turn.conversation_id, but_turn=turn.id)
    return await store.entries.up_to(turn.parent_id) if turn.parent_id else []


def remembered(turn: Turn, output: Output, earlier: Sequence[Entry], own: Sequence[Entry]) -> TurnMemory:
    return TurnMemory(turn, output_ids(turn, earlier, own), output, AgentHistory(earlier, own))
