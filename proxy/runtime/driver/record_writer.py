"""A holder's writes to its turn's record."""

from dataclasses import dataclass, replace

from proxy.config.settings import Settings
from proxy.runtime.context import Context
from proxy.runtime.driver.memory import TurnMemory
from proxy.runtime.hooks.events import hooks_of
from proxy.runtime.log.turn_log import LostError, TurnLog, chunk_of, numbered
from proxy.runtime.observers import logger_of
from proxy.runtime.tasks import MANY_BYTES, off_loop
from proxy.store.database import DataRefusedError
from proxy.store.retry import until_available
from proxy.store.turns import SMALL_BYTES, Write
from proxy.turn.history.recognition import digest_at_end
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commit
from proxy.turn.model.copies import copied
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn, same_record
from proxy.turn.model.record_change import Change


def write_of(change: Change, next_sequence: int, entry_count: int) -> tuple[Write, list[bytes]]:
    """A change as the store takes it, with its events numbered from `next_sequence`."""
    frames = numbered(change.events, next_sequence)
    turn = copied(change.turn, next_sequence=next_sequence + len(frames), entry_count=entry_count + len(change.entries))
    return Write(turn, chunk_of(frames, next_sequence), change.entries, delete=change.discard), frames


def first_write_of(settings: Settings, change: Change, next_sequence: int) -> tuple[Write, list[bytes]]:
    """Of a turn's opening, which no driver commits. A turn that needs no agent also ends with it."""
    write, frames = write_of(change, next_sequence, 0)
    if output := change.new_items:
        write = replace(write, output=output, text_digest=digest_at_end(write.turn, output))
    return replace(write, hooks=hooks_of(settings, write.turn, change.news)), frames


@dataclass
class RecordWriter:
    """A commit lands only on the record that it was decided on, which is also the fence."""

    _context: Context
    _log: TurnLog
    _memory: TurnMemory
    _count: int = 0

    async def commit(self, known: Turn, commit: Commit) -> inputs.Input:
        try:
            return await self._land(known, commit)
        except (LostError, RequestError):
            return inputs.Lost()
        except DataRefusedError as error:
            return inputs.DataRefused(str(error))
        except Exception:
            logger_of(known).exception("commit_crashed")
            return inputs.Lost()

    async def _land(self, known: Turn, commit: Commit) -> inputs.Input:
        log = self._log
        change = commit.change
        # The record must not call a steer read, or a turn ended, before the store has what led there.
        await log.flushed()
        self._count += 1
        move = f"{log.epoch}.{self._count}"
        moved = replace(change, turn=copied(change.turn, move=move))
        is_large = log.size > MANY_BYTES
        write, frames = await off_loop(is_large and change.turn.ended, lambda: self._stage(moved, commit.record_only))
        staged = replace(write, hooks=hooks_of(self._context.settings, write.turn, change.news))
        # For a small turn, asking which texts the store has would cost more than sending them again.
        is_small = log.size + sum(map(len, frames)) <= SMALL_BYTES
        write = staged if is_small else await until_available(lambda: self._context.store.turns.prepared(staged))

        def under_lock(stored: Turn) -> Write | None:
            return write if same_record(stored, known) else None

        async def attempt() -> Turn:
            with self._context.metrics.store_seconds.labels("change").time():
                return await self._context.store.turns.change(known.id, under_lock, known)

        stored = await until_available(attempt)
        if stored.move != move:
            return inputs.RecordChanged(stored)
        if not (commit.record_only or change.discard):
            self._memory.take_in(change)
            log.add_committed(frames, len(change.entries))
            if change.turn.ended:
                log.feed.close(change.events[-1]["response"])
        return inputs.Committed(change, stored)

    def _stage(self, change: Change, record_only: bool) -> tuple[Write, list[bytes]]:
        has_output = change.turn.holder is None and not change.bare
        output = [*self._memory.output.snapshot(), *change.new_items] if has_output else None
        if record_only:
            return Write(change.turn, output=output), []
        write, frames = write_of(change, self._log.next_sequence, self._log.entry_count)
        return replace(write, output=output, text_digest=digest_at_end(change.turn, output or ())), frames
