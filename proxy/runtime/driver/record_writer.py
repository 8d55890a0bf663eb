"""A holder's writes to its turn's record."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from proxy.runtime.context import Context
from proxy.runtime.driver.memory import TurnMemory
from proxy.runtime.hooks.events import hooks_of
from proxy.runtime.log.turn_log import LostError, TurnLog, chunk_of, numbered
from proxy.runtime.observers import logger_of
from proxy.runtime.tasks import MANY_BYTES, off_loop
from proxy.store.database import DataRefusedError
from proxy.store.retry import until_available
from proxy.store.turns import Write
from proxy.turn.history.recognition import digest_at_end
from proxy.turn.model import inputs
from proxy.turn.model.commands import Commit
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn, same_record
from proxy.turn.model.record_change import Change


def write_of(change: Change, next_sequence: int, entry_count: int) -> tuple[Write, list[bytes]]:
    """A change as the store takes it, with its events numbered from `next_sequence`."""
    frames = numbered(change.events, next_sequence)
    turn = replace(
        change.turn, next_sequence=next_sequence + len(frames), entry_count=entry_count + len(change.entries)
    )
    return Write(turn, chunk_of(frames, next_sequence), change.entries, delete=change.discard), frames


class RecordWriter:
    """Owns the one commit under way. It lands only on the record that it was decided on, which is also the fence."""

    __slots__ = ("_context", "_count", "_log", "_memory", "_writing")

    def __init__(self, context: Context, log: TurnLog, memory: TurnMemory) -> None:
        self._context = context
        self._log = log
        self._memory = memory
        self._count = 0
        self._writing: asyncio.Task[None] | None = None

    def commit(self, known: Turn, commit: Commit, post: Callable[[inputs.Input], None]) -> None:
        async def land_and_report() -> None:
            try:
                result = await self._land(known, commit)
            except (LostError, RequestError):
                result = inputs.Lost()
            except DataRefusedError as error:
                result = inputs.DataRefused(str(error))
            except Exception:
                logger_of(known).exception("commit_crashed")
                result = inputs.Lost()
            self._writing = None
            post(result)

        self._writing = self._context.tasks.spawn(land_and_report())

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()
            self._writing = None

    async def _land(self, known: Turn, commit: Commit) -> inputs.Input:
        log = self._log
        change = commit.change
        # The record must not call a steer read, or a turn ended, before the store has what led there.
        await log.flushed()
        self._count += 1
        move = f"{log.epoch}.{self._count}"
        moved = replace(change, turn=replace(change.turn, move=move))
        is_large = log.size > MANY_BYTES
        write, frames = await off_loop(is_large and change.turn.ended, lambda: self._stage(moved, commit.record_only))
        staged = replace(write, hooks=hooks_of(self._context.settings, write.turn, change.news))
        write = await until_available(lambda: self._context.store.turns.prepared(staged))

        def under_lock(stored: Turn) -> Write | None:
            return write if same_record(stored, known) else None

        async def attempt() -> Turn:
            with self._context.metrics.store_seconds.labels("change").time():
                return await self._context.store.turns.change(known.id, under_lock)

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
