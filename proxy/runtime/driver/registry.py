"""The turns that this instance holds, and taking up turns from the store."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from proxy.agents import agent_of
from proxy.config.route import Route
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import Context
from proxy.runtime.driver.driver import Driver
from proxy.runtime.driver.memory import Rereading, TurnMemory, earlier_entries, remembered, replay, rereading_of
from proxy.runtime.log.flusher import Flusher
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.observers import logger_of
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store.codec import UnreadableError
from proxy.store.database import StoreUnavailableError
from proxy.store.retry import until_available
from proxy.store.turns import Write
from proxy.turn.machine import adopting
from proxy.turn.model import inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import holder_choice
from proxy.upstream.headers import Credential

_RETAKE_AFTER = 0.2


class DriverRegistry:
    """Owns the drivers, at most one for each turn."""

    def __init__(self, context: Context) -> None:
        self.flusher = Flusher(context, self._give_up)
        # Called with a turn's id when a driver takes it up or lets it go.
        self.listeners: list[Callable[[str], None]] = []
        # The ids and epochs of turns that are about to get a driver.
        self.arriving: set[tuple[str, int]] = set()
        # The Stops that were asked here, until the store has them.
        self.stopping: dict[str, asyncio.Task[Json]] = {}
        # For queued turns, which have no driver to keep theirs.
        self.kept_credentials: dict[str, Credential] = {}
        self._context = context
        self._by_turn: dict[str, Driver] = {}
        self._refused: dict[str, inputs.DataRefused] = {}

    def __iter__(self) -> Iterator[Driver]:
        return iter(list(self._by_turn.values()))

    @property
    def count(self) -> int:
        return len(self._by_turn) + len(self.arriving) + len(self.stopping)

    def get(self, turn_id: str) -> Driver | None:
        return self._by_turn.get(turn_id)

    def post(self, turn_id: str, event: inputs.Input) -> None:
        """Tell the turn's driver, if it is here."""
        if driver := self._by_turn.get(turn_id):
            driver.post(event)

    def launch(self, driver: Driver, first: inputs.Begun | inputs.Adopted) -> None:
        turn_id = driver.turn.id
        if former := self._by_turn.get(turn_id):
            if former.log.epoch > driver.log.epoch:
                return
            former.post(inputs.Lost())
        self._by_turn[turn_id] = driver
        self._notify(turn_id)
        driver.post(first)

    def remove(self, driver: Driver, refused: inputs.DataRefused | None) -> None:
        turn = driver.turn
        if self._by_turn.get(turn.id) is driver:
            del self._by_turn[turn.id]
            self._notify(turn.id)
        if refused and not turn.ended:
            self._refused[turn.id] = refused
            self._context.tasks.spawn(self._retake(turn))

    async def take_if(self, turn_id: str, wanted: Callable[[Turn], bool], credential: Credential | None) -> None:
        await self.change(turn_id, lambda turn: (None, wanted(turn)), credential)

    async def change(
        self, turn_id: str, rule: Callable[[Turn], tuple[Write | None, bool]], credential: Credential | None
    ) -> Turn:
        """Commit a rule's write. If the rule says so, take the turn in the same transaction, and run it."""
        taken_from: list[Turn] = []
        instance = self._context.instance_id

        def under_lock(turn: Turn) -> Write | None:
            # The store may run a rule again after a transaction that it could not finish.
            taken_from.clear()
            write, take = rule(turn)
            if not take or turn.ended:
                return write
            taken_from.append(turn)
            write = write or Write(turn)
            return replace(write, turn=holder_choice.taken(write.turn, instance))

        turn = await self._context.store.turns.change(turn_id, under_lock)
        if taken_from:
            self.arriving.add((turn.id, turn.epoch))
            try:
                await self._adopt(turn, credential, holder_choice.needs_gap(taken_from[0]))
            except StoreUnavailableError as error:
                # The change is committed. The turn is found without a driver, and taken again.
                logger_of(turn).warning("turn_not_taken", cause=str(error))
            except UnreadableError as error:
                self._context.store.records.given_up[turn.id] = error
                raise
            finally:
                self.arriving.discard((turn.id, turn.epoch))
        return turn

    async def _retake(self, turn: Turn) -> None:
        # If even its end is refused, the turn is tried again and again, so there is a pause in between.
        await asyncio.sleep(_RETAKE_AFTER)
        try:
            with contextlib.suppress(RequestError):
                await until_available(lambda: self.take_if(turn.id, lambda stored: stored.epoch == turn.epoch, None))
        finally:
            self._refused.pop(turn.id, None)

    async def _adopt(self, turn: Turn, credential: Credential | None, forced: bool) -> None:
        store = self._context.store
        found = self._context.route_of(turn)
        # The stand-in gives the turn the limits to end with. Nothing is ever sent to it.
        route = found or Route.model_construct(name=turn.request.route, upstream="")
        agent = agent_of(route).abilities(turn)
        past = await replay(store, turn.id, turn.segments if turn.marked else None)
        own = await store.entries.of_turn(turn.id, past.output.items)
        adopted = inputs.Adopted(len(own), forced, has_route=found is not None, refused=self._refused.get(turn.id))
        if stored_run := past.stored_run:
            adopted = replace(adopted, agent_run=stored_run.run, left_as=stored_run.left_as)
        try:
            earlier = await earlier_entries(store, turn)
        except RequestError as error:
            earlier = []
            adopted = replace(adopted, history_error=error.message)
        next_sequence = max(past.next_sequence, turn.next_sequence) + adopting.sequence_gap(agent, adopted)
        log = TurnLog(turn, next_sequence, len(own), self.flusher.note)
        log.size = past.size

        def remember() -> tuple[TurnMemory, Rereading | None]:
            goes_on = stored_run if adopting.reads_on(agent, adopted) else None
            rereading = rereading_of(turn, goes_on, earlier, own) if goes_on else None
            return remembered(turn, past.output, earlier, own), rereading

        memory, rereading = await off_loop(len(earlier) + len(own) > MANY_ITEMS, remember)
        if adopting.closes_items(agent, adopted):
            memory.stitcher.close_open_items("incomplete")
            log.append(*memory.stitcher.take())
        driver = Driver(self._context, self, route, turn, log, memory, credential, rereading)
        self.launch(driver, replace(adopted, items=tuple(memory.output.items)))

    def _give_up(self, log: TurnLog, why: inputs.Input) -> None:
        driver = self._by_turn.get(log.turn_id)
        if driver and driver.log is log:
            driver.post(why)
        log.lose()

    def _notify(self, turn_id: str) -> None:
        for listener in self.listeners:
            listener(turn_id)
