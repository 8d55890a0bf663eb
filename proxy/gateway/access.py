"""The one door to a turn or a conversation. Going through it also counts as following the turn."""

import asyncio
import contextlib

from proxy.gateway.callers import Caller, digest
from proxy.runtime.instance import Instance
from proxy.store import conversations, turns
from proxy.store.conversations import Conversation
from proxy.store.database import StoreUnavailableError
from proxy.store.records import Stored
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import holder_choice
from proxy.upstream.headers import Credential

_START_WITHIN = 1.0
_LOOK_EVERY = 0.1


async def turn(instance: Instance, caller: Caller, turn_id: str, *, write: bool, attends: bool = True) -> Stored:
    """Without its output."""
    stored = await find(instance, caller, turn_id)
    if stored.turn.ended and not stored.turn.request.store and turn_id not in caller.unstored:
        raise await caller.missing(turns.not_found(turn_id))
    if await caller.require(stored.turn.owner, turns.not_found(turn_id), write=write) and attends:
        await attend(instance, caller, stored.turn)
    return stored


async def glance(instance: Instance, caller: Caller, turn_id: str) -> Turn:
    """For an action, which checks its own right. The holder asks no store, so its Stop is never held up."""
    driver = instance.drivers.get(turn_id)
    found = driver.turn if driver else (await find(instance, caller, turn_id)).turn
    await caller.require(found.owner, turns.not_found(turn_id), write=False)
    return found


async def find(instance: Instance, caller: Caller, turn_id: str) -> Stored:
    """Whoever's it is, so the caller's right to it is still to be checked."""
    stored = await _find(instance, turn_id)
    if stored is None:
        raise await caller.missing(turns.not_found(turn_id))
    return stored


async def id_with_key(instance: Instance, caller: Caller, key: str) -> str:
    """A Stop can overtake the request that starts its turn, so that gets a moment to be stored."""
    owners = await caller.reached_owners()
    for _ in range(round(_START_WITHIN / _LOOK_EVERY)):
        for owner in owners:
            if stored := await instance.store.lookups.with_key(owner, digest(key)):
                return stored.turn.id
        await asyncio.sleep(_LOOK_EVERY)
    raise await caller.missing(RequestError("response_not_found", "No turn of yours has this idempotency key."))


async def conversation(instance: Instance, caller: Caller, conversation_id: str, *, write: bool) -> Conversation:
    found = await instance.store.conversations.get(conversation_id)
    if found is None:
        raise await caller.missing(conversations.not_found(conversation_id))
    is_owner = await caller.require(found.owner, conversations.not_found(conversation_id), write=write)
    if is_owner and found.last_turn and not write:
        await attend(instance, caller, found.last_turn)
    return found


async def attend(instance: Instance, owner: Caller, turn: Turn) -> None:
    """The owner asked about its turn: it is not abandoned, and may use the credential just shown."""
    instance.presence.polled(turn)
    if driver := instance.drivers.get(turn.id):
        driver.offer(owner.credential)
    elif turn.state == "queued":
        kept = instance.drivers.kept_credentials
        kept[turn.id] = kept.get(turn.id, owner.credential).renewed_by(owner.credential)
    else:
        await lend_credential(instance, owner, turn)


async def lend_credential(instance: Instance, caller: Caller, turn: Turn, *, known_to_wait: bool = False) -> None:
    """Run a turn here that waits for its owner's credential. Tokens never travel between instances."""
    is_wanted = known_to_wait or holder_choice.wants_credential(turn, caller.credential.fingerprint)
    if is_wanted and await caller.owns(turn.owner):
        await lend(instance, turn.id, caller.credential)


async def lend(instance: Instance, turn_id: str, credential: Credential) -> None:
    def wanted(turn: Turn) -> bool:
        return holder_choice.wants_credential(turn, credential.fingerprint)

    if not instance.leaving:
        with contextlib.suppress(StoreUnavailableError, RequestError):
            await instance.tasks.shielded(instance.drivers.take_if(turn_id, wanted, credential))


async def _find(instance: Instance, turn_id: str) -> Stored | None:
    driver = instance.drivers.get(turn_id)
    if driver is None or not instance.health.problem:
        try:
            return await instance.store.turns.get(turn_id, output=False)
        except StoreUnavailableError:
            if driver is None:
                raise
    return Stored(driver.turn, events_expired=False, output=None)
