"""A turn's log on its holder. It numbers events, and shows none but a delta before the store has it."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Sequence

from proxy.protocol.model.items import Entry
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.log.feed import Feed
from proxy.store.database import Batch, Chunk
from proxy.turn.model.record import Turn

# A long backlog is committed, and so shown, in batches of about this size.
_BATCH_BYTES = 2**20


class LostError(Exception):
    """Another holder has the turn now, or it is gone."""


def numbered(events: Sequence[Json], first: int) -> list[bytes]:
    """In slices, because a turn's last event holds all of its output."""
    slices = (jsonio.dumps_in_slices(event | {"sequence_number": n}) for n, event in enumerate(events, first))
    return [sse.frame_of_slices(each) for each in slices]


def chunk_of(frames: Sequence[bytes], first: int) -> Chunk | None:
    return Chunk(first, first + len(frames) - 1, b"".join(frames)) if frames else None


class TurnLog:
    def __init__(
        self, turn: Turn, next_sequence: int, entry_count: int, on_append: Callable[["TurnLog", bool], None]
    ) -> None:
        self.turn_id = turn.id
        self.epoch = turn.epoch
        self._transcript_id = turn.transcript_id
        self.feed = Feed(next_sequence)
        self.next_sequence = self._committed = self._shown = next_sequence
        self.entry_count = entry_count
        self.size = 0
        self.lost = False
        # For a turn that goes on under another holder, whose readers must not be ahead of the store.
        self.holds_deltas = False
        self._on_append = on_append
        # What the store does not have yet, and which of it must not be shown until it does.
        self._frames: list[bytes] = []
        self._entries: list[Entry] = []
        self._barriers: list[int] = []
        # Where batches end, as the next sequence number and the entry count. An item's entry and its events are
        # appended together, and must be committed together.
        self._cuts: list[tuple[int, int]] = []
        self._size_at_cut = 0
        self._progress = asyncio.Event()

    @property
    def backlog(self) -> int:
        return sum(map(len, self._frames))

    @property
    def all_shown(self) -> bool:
        return not self._barriers

    def append(self, events: Sequence[Json], entries: Sequence[Entry] = ()) -> None:
        if self.lost or not (events or entries):
            return
        if self._frames and self.size - self._size_at_cut >= _BATCH_BYTES:
            self._cuts.append((self.next_sequence, self.entry_count))
            self._size_at_cut = self.size
        for event in events:
            event["sequence_number"] = self.next_sequence
            frame = sse.frame(jsonio.dumps(event))
            self._frames.append(frame)
            self.size += len(frame)
            if not event["type"].endswith(".delta"):
                self._barriers.append(self.next_sequence)
            self.next_sequence += 1
        self._entries += entries
        self.entry_count += len(entries)
        self._show(self._committed)
        self._on_append(self, bool(self._barriers or entries))

    def append_deltas(self, deltas: list[bytes]) -> None:
        """Each is an event's JSON, less its number and its closing brace."""
        frames = []
        for unclosed in deltas:
            frames.append(frame := b'data: %b,"sequence_number":%d}\n\n' % (unclosed, self.next_sequence))
            self.size += len(frame)
            self.next_sequence += 1
        self._frames += frames
        if not (self._barriers or self.holds_deltas):
            self._shown = self.next_sequence
            self.feed.publish(frames)
        self._on_append(self, False)

    def batch(self) -> Batch:
        """The oldest of what the store does not have yet."""
        frames = self._frames
        entries = self._entries
        position = self.entry_count - len(entries)
        if self._cuts:
            sequence, entry_count = self._cuts[0]
            frames = frames[: sequence - self._committed]
            entries = entries[: entry_count - position]
        chunk = chunk_of(frames, self._committed)
        only_deltas = not (self._barriers or entries)
        return Batch(self.turn_id, self.epoch, chunk, self._transcript_id, position, tuple(entries), only_deltas)

    def confirm(self, batch: Batch) -> None:
        """The store has this batch."""
        end = batch.chunk.last + 1 if batch.chunk else self._committed
        del self._barriers[: bisect_left(self._barriers, end)]
        self._show(end)
        del self._frames[: end - self._committed]
        del self._entries[: len(batch.entries)]
        self._committed = end
        self.feed.forget_below(end)
        self._progress.set()
        if self._cuts and self._cuts[0][0] <= end:
            del self._cuts[0]
            self._on_append(self, True)

    def add_committed(self, frames: list[bytes], entry_count: int) -> None:
        """Take in what a transaction wrote. Everything before it has been flushed."""
        self.next_sequence = self._committed = self._shown = self.next_sequence + len(frames)
        self.entry_count += entry_count
        self.size += sum(map(len, frames))
        if frames:
            self.feed.publish(frames)

    def lose(self) -> None:
        self.lost = True
        self.feed.close()
        self._progress.set()

    async def flushed(self) -> None:
        """Wait until the store has all that was appended so far."""
        sequence = self.next_sequence
        entry_count = self.entry_count
        while not self.lost and (self._committed < sequence or self.entry_count - len(self._entries) < entry_count):
            self._on_append(self, True)
            self._progress.clear()
            await self._progress.wait()
        if self.lost:
            raise LostError

    def _show(self, stored_up_to: int) -> None:
        end = stored_up_to if self.holds_deltas else self._barriers[0] if self._barriers else self.next_sequence
        if end > self._shown:
            self.feed.publish(self._frames[self._shown - self._committed : end - self._committed])
            self._shown = end
