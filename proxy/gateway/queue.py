"""Begins each queued turn once those before it have ended, on whichever instance has its credential."""

import asyncio
import contextlib
import time

from proxy.gateway import access, openings
from proxy.runtime.driver.record_writer import first_write_of
from proxy.runtime.instance import Instance
from proxy.runtime.timings import POLL_EVERY
from proxy.store.records import Stored
from proxy.store.turns import Write
from proxy.turn.machine import echo
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import queue
from proxy.turn.rules.opening import Opening, Past

# The instance that has a turn's credential gets this long to begin it. Then any does, and the turn waits for one.
_HEAD_START = 2


class Queue:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._credentials = instance.drivers.kept_credentials
        self._due_since: dict[str, float] = {}
        self._wake = asyncio.Event()
        instance.drivers.listeners.append(lambda _: self._wake.set() if self._credentials else None)

    async def advance(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), POLL_EVERY)
        self._wake.clear()
        instance = self._instance
        now = time.monotonic()
        due = await instance.store.lookups.first_in_queues(list(instance.store.records.given_up))
        self._due_since = {turn_id: self._due_since.get(turn_id, now) for turn_id in due}
        for turn_id, since in self._due_since.items():
            if turn_id in self._credentials:
                is_ours = instance.finishes_queues or not instance.leaving
            else:
                is_ours = now - since >= _HEAD_START and not instance.leaving
            if is_ours and instance.drivers.count < instance.settings.server.max_turns:
                with contextlib.suppress(RequestError):
                    await self._begin(turn_id)
        await self._hand_on_credentials()

    async def _begin(self, turn_id: str) -> None:
        found = await self._instance.store.turns.get(turn_id, output=False)
        if not (found and queue.is_waiting(found.turn)):
            return
        try:
            opening = await self._opening_of(found.turn)
        except RequestError as error:
            opening = error.message
        try:
            await self._leave(turn_id, opening)
        except RequestError as error:
            # Only the store's transaction can tell that an approval is a replay.
            if error.code != "already_answered":
                raise
            await self._leave(turn_id, error.message)

    async def _leave(self, turn_id: str, opening: Opening | str) -> None:
        """Begin the turn, or drop it for the reason given."""

        def rule(turn: Turn) -> tuple[Write | None, bool]:
            if not queue.is_waiting(turn):
                return None, False
            if isinstance(opening, str):
                return Write(queue.dropped(turn, opening)), True
            change = queue.beginning(opening, time.time())
            if opening.echo:
                echo.end(change, opening.echo)
            return first_write_of(self._instance.settings, change, turn.next_sequence)[0], not opening.echo

        await self._instance.drivers.change(turn_id, rule, self._credentials.get(turn_id))

    async def _opening_of(self, turn: Turn) -> Opening | str:
        """Or why it must not run. The history cannot change meanwhile, since its conversation counts as busy."""
        assert turn.queued is not None and turn.conversation_id is not None
        store = self._instance.store
        conversation = await store.conversations.get(turn.conversation_id)
        last = conversation.last_turn if conversation else None
        before_id = await store.lookups.before_in_queue(turn)
        before = await store.turns.get(before_id) if before_id else None
        if before and (why := queue.why_not_after(turn, before.turn, before.output or (), last)):
            return why
        if not (route := self._instance.route_of(turn)):
            return "its route is gone"
        items = queue.input_of(await store.entries.of_turn(turn.id))
        past = Past(last, await store.entries.of_conversation(turn.conversation_id))
        opening = await openings.build_on(store, route, turn, items, {}, past, turn.queued.go_on)
        return "the request that it answers was answered already" if isinstance(opening, Stored) else opening

    async def _hand_on_credentials(self) -> None:
        """Forget those of turns that have left the queue. One that began elsewhere may be waiting for its own."""
        turn_ids = list(self._credentials)
        stages = await self._instance.store.lookups.stages_of(turn_ids) if turn_ids else {}
        for turn_id in turn_ids:
            stage = stages.get(turn_id)
            if stage == "credential":
                await access.lend(self._instance, turn_id, self._credentials.pop(turn_id))
            elif stage not in ("queued", "held") or self._instance.drivers.get(turn_id):
                del self._credentials[turn_id]
