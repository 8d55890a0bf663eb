"""A holder's writes to its turn's record: fenced, kept in step with the log, and tried until they land."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from proxy.runtime.context import Context
from proxy.runtime.log.turn_log import LostError, TurnLog, chunk_of, numbered
from proxy.runtime.work import Work
from proxy.store.database import StoreUnavailableError
from proxy.store.turns import Write
from proxy.turn.change import Change, Facts
from proxy.turn.errors import RequestError
from proxy.turn.record import Turn

_RETRY_PAUSE = 0.25

Rule = Callable[[Turn, Facts], Change]


def write_of(change: Change, next_sequence: int, entry_count: int) -> tuple[Write, list[bytes]]:
    """A change as the store takes it, with its events numbered from `next_sequence`."""
    frames = numbered(change.events, next_sequence)
    turn = replace(
        change.turn, next_sequence=next_sequence + len(frames), entry_count=entry_count + len(change.entries)
    )
    return Write(turn, chunk_of(frames, next_sequence), change.entries, delete=change.discard), frames


class Ledger:
    def __init__(self, context: Context, turn: Turn, log: TurnLog, work: Work, facts: Callable[[], Facts]) -> None:
        self.turn = turn
        self.checked_at = time.monotonic()
        # The turn's end was sent to the store, which may or may not have it.
        self.end_in_doubt = False
        self._context, self._log, self._work, self._facts = context, log, work, facts
        self._moves = 0

    @property
    def holding(self) -> bool:
        return self.holds(self.turn)

    def holds(self, turn: Turn) -> bool:
        return turn.holder == self._context.instance_id and turn.epoch == self._log.epoch

    async def amend(self, rule: Rule) -> Change:
        """Change the record while a segment streams. The events follow through the log, which is still growing."""
        change, _ = await self._transact(rule, lambda change: (Write(change.turn), []))
        self._log.append(change.events)
        return change

    async def commit(self, rule: Rule) -> Change:
        """Commit a record, its events and its entries as one. Nothing else may append meanwhile."""
        log, work = self._log, self._work
        await log.flushed()

        def stage(change: Change) -> tuple[Write, list[bytes]]:
            write, frames = write_of(change, log.next_sequence, log.entry_count)
            output = [*work.output.items, *change.new_items] if change.turn.holder is None else None
            return replace(write, output=output), frames

        change, frames = await self._transact(rule, stage)
        if not change.discard:
            work.take_in(change)
            log.add_committed(frames, len(change.entries))
            if change.turn.ended:
                log.feed.close(change.events[-1]["response"])
        return change

    async def _transact(
        self, rule: Rule, stage: Callable[[Change], tuple[Write, list[bytes]]]
    ) -> tuple[Change, list[bytes]]:
        self._moves += 1
        move = f"{self._log.epoch}.{self._moves}"
        staged: list[tuple[Change, list[bytes], Facts]] = []

        def under_lock(turn: Turn) -> Write | None:
            if turn.move == move:
                return None
            if not self.holds(turn):
                raise LostError
            self.checked_at = time.monotonic()
            # Only now, for a Stop may have come during the wait for the lock.
            facts = self._facts()
            change = rule(turn, facts)
            change.set(move=move)
            write, frames = stage(change)
            staged[:] = [(change, frames, facts)]
            self.end_in_doubt = change.turn.ended
            return write

        while not self._log.lost:
            try:
                with self._context.metrics.store_seconds.labels("change").time():
                    self.turn = await self._context.store.turns.change(self.turn.id, under_lock)
            except StoreUnavailableError:
                await asyncio.sleep(_RETRY_PAUSE)
            except RequestError:
                break
            else:
                change, frames, facts = staged[0]
                self._work.edits_recorded(len(facts.edits))
                self._context.metrics.count_notices(self.turn.request.route, change.events)
                return change, frames
        raise LostError
