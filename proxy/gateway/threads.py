"""Finds or makes the conversation that an owner has named, and frees it of a turn that its client has left."""

import asyncio
import time
from dataclasses import replace

from proxy.gateway import control, repeats
from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller, digest
from proxy.protocol.model.ids import is_random
from proxy.runtime.instance import Instance
from proxy.store.conversations import Conversation
from proxy.turn.history import threads
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import NOBODY, Turn
from proxy.turn.rules.unattended import SIGHTING_LASTS


async def entered(instance: Instance, caller: Caller, ask: Ask, thread: threads.Thread) -> Ask:
    """The same request, on its thread's conversation."""
    owner = await caller.owner(ask.route.origin)
    if owner == NOBODY and not is_random(thread.name):
        message = "With no token, whoever guessed this thread's id could read it. Use a random one, such as a UUID."
        raise RequestError("credential_required", message)
    conversation_id = threads.ID_PREFIX + digest(ascii([owner, thread.name]))[:40]
    ask = replace(ask, conversation_id=conversation_id)
    found = await instance.store.conversations.get(conversation_id)
    if found is None:
        now = time.time()
        metadata = {"thread_id": thread.name}
        await instance.store.conversations.create(Conversation(conversation_id, owner, now, now, 0, metadata), [])
    elif (last := found.last_turn) and not found.queued and threads.may_overtake(thread, ask.input, last):
        is_repeat = await repeats.twin_of(instance.store, caller, ask, ())
        if not is_repeat and await _is_left(instance, last):
            instance.require_ready()
            await control.stop(instance, caller, last)
    return ask


async def _is_left(instance: Instance, turn: Turn) -> bool:
    """Whether nobody reads it, here or elsewhere. A reader who was just seen has time to be seen again."""

    async def unseen_for() -> float:
        ago = await instance.store.leases.last_seen_ago(turn.id)
        return time.time() - turn.created_at if ago is None else ago

    if turn.id in instance.presence.followed:
        return False
    await asyncio.sleep(min(SIGHTING_LASTS, SIGHTING_LASTS - await unseen_for()))
    return turn.id not in instance.presence.followed and await unseen_for() > SIGHTING_LASTS - 0.1
