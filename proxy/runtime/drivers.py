"""The turns that this instance holds, and taking up turns from the store."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import structlog

from proxy.config.settings import Route
from proxy.runtime.context import Context
from proxy.runtime.driver import Driver
from proxy.runtime.log.flusher import Flusher
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.work import Work, earlier_entries, ids_for, replay
from proxy.store.turns import Write
from proxy.turn import holding
from proxy.turn.errors import RequestError
from proxy.turn.failures import Failure
from proxy.turn.record import Turn
from proxy.turn.transcript import AgentHistory
from proxy.upstream.headers import Credential

logger = structlog.get_logger()


class Drivers:
    def __init__(self, context: Context) -> None:
        self.flusher = Flusher(context.store.database, context.health, context.metrics, self._lose)
        # Called with a turn's id when a driver takes it up or lets it go.
        self.observers: list[Callable[[str], None]] = []
        self.arriving: set[tuple[str, int]] = set()
        self._context = context
        self._by_turn: dict[str, Driver] = {}

    def __iter__(self) -> Iterator[Driver]:
        return iter(list(self._by_turn.values()))

    @property
    def count(self) -> int:
        return len(self._by_turn) + len(self.arriving)

    def get(self, turn_id: str) -> Driver | None:
        return self._by_turn.get(turn_id)

    def launch(self, driver: Driver, run: Coroutine[Any, Any, None]) -> None:
        turn_id = driver.turn.id
        former = self._by_turn.get(turn_id)
        if former and former.log.epoch > driver.log.epoch:
            run.close()
            return
        if former:
            former.lose()
        self._by_turn[turn_id] = driver
        self._context.spawn(run).add_done_callback(lambda _: self._remove(driver))
        self._notify(turn_id)

    async def take_if(self, turn_id: str, wanted: Callable[[Turn], bool], credential: Credential | None) -> None:
        await self.change(turn_id, lambda turn: (None, wanted(turn)), credential)

    async def change(
        self, turn_id: str, rule: Callable[[Turn], tuple[Write | None, bool]], credential: Credential | None
    ) -> Turn:
        """Commit a rule's write. If the rule says so, take the turn in the same transaction, and run it."""
        taken_from: list[Turn] = []

        def under_lock(turn: Turn) -> Write | None:
            # The store may run a rule again after a transaction that it could not finish.
            taken_from.clear()
            write, take = rule(turn)
            if not take or turn.ended:
                return write
            taken_from.append(turn)
            write = write or Write(turn)
            return Write(holding.taken(write.turn, self._context.instance_id), write.chunk)

        turn = await self._context.store.turns.change(turn_id, under_lock)
        if taken_from:
            self.arriving.add((turn.id, turn.epoch))
            try:
                await self._adopt(turn, credential, forced=holding.needs_gap(taken_from[0]))
            finally:
                self.arriving.discard((turn.id, turn.epoch))
        return turn

    async def _adopt(self, turn: Turn, credential: Credential | None, forced: bool) -> None:
        context, store = self._context, self._context.store
        logger.info("turn_taken", turn=turn.id, epoch=turn.epoch, forced=forced)
        obstacle = None
        route = context.settings.route_named(turn.request.route)
        if route is None or route.mode != "turns":
            obstacle = Failure("agent_unavailable", f"the route {turn.request.route!r} is no longer configured")
        try:
            earlier = await earlier_entries(store, turn.conversation_id, turn.parent_id, turn.id)
        except RequestError as error:
            earlier, obstacle = [], Failure("agent_request_rejected", error.message)
        own, past = await asyncio.gather(store.entries.of_turn(turn.id), replay(store, turn.id))
        next_sequence = max(past.next_sequence, turn.next_sequence) + (holding.SEQUENCE_GAP if forced else 0)
        log = TurnLog(turn, next_sequence, len(own), self.flusher.note)
        log.size = past.size
        ids = ids_for(turn.id, turn.conversation_id, earlier, own)
        work = Work(turn, ids, past.output, AgentHistory(earlier, own))
        driver = Driver(context, route or _stand_in(turn), turn, log, work, credential)
        if obstacle:
            driver.halt(obstacle)
        # A segment's additions is the first thing stored after its mark, and only once the agent has accepted it.
        self.launch(driver, driver.run_adopted(accepted=turn.marked and len(own) > turn.entry_count))

    def _lose(self, log: TurnLog) -> None:
        log.lose()
        driver = self._by_turn.get(log.turn_id)
        if driver and driver.log is log:
            driver.lose()

    def _remove(self, driver: Driver) -> None:
        if self._by_turn.get(driver.turn.id) is driver:
            del self._by_turn[driver.turn.id]
            self._notify(driver.turn.id)

    def _notify(self, turn_id: str) -> None:
        for observer in self.observers:
            observer(turn_id)


def _stand_in(turn: Turn) -> Route:
    """Gives a turn whose route is gone the limits to end with. Nothing is ever sent to it."""
    return Route.model_construct(name=turn.request.route, upstream="")
