"""Finds a turn or a conversation for a caller who may have it."""

import contextlib

from proxy.gateway.callers import Caller
from proxy.runtime.cluster.presence import Presence
from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.store import conversations, turns
from proxy.store.conversations import Conversation
from proxy.store.database import StoreUnavailableError
from proxy.store.records import Stored
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import holder_choice


class Access:
    """The one door to a turn or a conversation. Going through it also counts as following the turn."""

    def __init__(self, context: Context, drivers: DriverRegistry, presence: Presence) -> None:
        self._context = context
        self._drivers = drivers
        self._presence = presence

    async def turn(self, caller: Caller, turn_id: str, *, write: bool, attend: bool = True) -> Stored:
        """Without its output."""
        stored = await self.find(caller, turn_id)
        if stored.turn.ended and not stored.turn.request.store and turn_id not in caller.unstored:
            raise await caller.missing(turns.not_found(turn_id))
        if await caller.require(stored.turn.owner, turns.not_found(turn_id), write=write) and attend:
            await self.attend(caller, stored.turn)
        return stored

    async def glance(self, caller: Caller, turn_id: str) -> Stored:
        """For an action, which checks its own right. The holder asks no store, so its Stop is never held up."""
        driver = self._drivers.get(turn_id)
        stored = Stored(driver.turn, events_expired=False, output=None) if driver else await self.find(caller, turn_id)
        await caller.require(stored.turn.owner, turns.not_found(turn_id), write=False)
        return stored

    async def find(self, caller: Caller, turn_id: str) -> Stored:
        """Whoever's it is, so the caller's right to it is still to be checked."""
        stored = await self._find(turn_id)
        if stored is None:
            raise await caller.missing(turns.not_found(turn_id))
        return stored

    async def conversation(self, caller: Caller, conversation_id: str, *, write: bool) -> Conversation:
        found = await self._context.store.conversations.get(conversation_id)
        if found is None:
            raise await caller.missing(conversations.not_found(conversation_id))
        is_owner = await caller.require(found.owner, conversations.not_found(conversation_id), write=write)
        if is_owner and found.last_turn and not write:
            await self.attend(caller, found.last_turn)
        return found

    async def attend(self, owner: Caller, turn: Turn) -> None:
        """The owner asked about its turn: it is not abandoned, and may use the credential just shown."""
        self._presence.polled(turn)
        if driver := self._drivers.get(turn.id):
            driver.offer(owner.credential)
        else:
            await self.lend_credential(owner, turn)

    async def lend_credential(self, caller: Caller, turn: Turn, *, known_to_wait: bool = False) -> None:
        """Run a turn here that waits for its owner's credential. Tokens never travel between instances."""
        credential = caller.credential
        context = self._context

        def wanted(current: Turn) -> bool:
            return holder_choice.wants_credential(current, credential.fingerprint)

        if (known_to_wait or wanted(turn)) and not context.leaving and await caller.owns(turn.owner):
            with contextlib.suppress(StoreUnavailableError, RequestError):
                await context.tasks.shielded(self._drivers.take_if(turn.id, wanted, credential))

    async def _find(self, turn_id: str) -> Stored | None:
        driver = self._drivers.get(turn_id)
        if driver is None or not self._context.health.problem:
            try:
                return await self._context.store.turns.get(turn_id, output=False)
            except StoreUnavailableError:
                if driver is None:
                    raise
        return Stored(driver.turn, events_expired=False, output=None)
