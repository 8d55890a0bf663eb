"""Starts turns: from a request, or on top of an ended turn."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from proxy.config.agent_identity import bound_to
from proxy.gateway import access, openings, repeats, threads
from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller
from proxy.gateway.seats import share_of_files
from proxy.protocol.model.output import Output
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import new_id
from proxy.runtime.driver.driver import Driver
from proxy.runtime.driver.first_status import FirstStatus
from proxy.runtime.driver.memory import TurnMemory
from proxy.runtime.driver.record_writer import first_write_of, write_of
from proxy.runtime.instance import Instance
from proxy.runtime.log.turn_log import TurnLog
from proxy.store import conversations
from proxy.store.limits import OwnerLimits
from proxy.store.records import Stored
from proxy.store.turns import Write
from proxy.turn.machine import echo, next_step
from proxy.turn.model import inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.rules import input_only, queue, task
from proxy.turn.rules.opening import Opening

# The request's twin may have been stored meanwhile, or the turn that it was recognised as deleted.
_MAY_BE_A_RACE = ("conversation_busy", "previous_response_not_found")


@dataclass(frozen=True)
class Started:
    turn: Turn
    # None for a caller that joined a turn which an earlier request began.
    first_status: FirstStatus | None = None
    events_expired: bool = False


async def start(instance: Instance, caller: Caller, ask: Ask) -> Started:
    ask = replace(ask, request=bound_to(ask.route, replace(ask.request, user_headers=caller.user_headers)))
    ask = repeats.as_callers(caller, ask)
    with instance.metrics.counting_refusals(ask.route.name):
        if ask.thread:
            ask = await threads.entered(instance, caller, ask, ask.thread)
        return await instance.tasks.shielded(_start_or_join(instance, caller, ask))


async def ask_on(
    instance: Instance,
    caller: Caller,
    turn_id: str,
    action: Literal["continue", "resend"],
    background: bool,
    key: str | None,
    content: str,
    earlier_tries: int | None,
) -> Ask:
    """`content` is the digest that a second call with the same idempotency `key` must match."""
    old = (await access.turn(instance, caller, turn_id, write=True)).turn
    if not old.ended:
        raise conversations.busy()
    route = instance.settings.route_named(old.request.route)
    if route is None or route.mode != "turns":
        raise RequestError("invalid_request", f"The turn's route, {old.request.route!r}, is no longer configured.")
    request = replace(old.request, background=background, digest=content)
    ask = Ask(route, request, [], old.conversation_id, None if old.conversation_id else old.id, key, earlier_tries)
    if old.queued:
        # It never ran, so either action sends all that it was given.
        return replace(ask, input=queue.input_of(await instance.store.entries.of_turn(old.id)), go_on=old.queued.go_on)
    if action == "continue":
        overtaken = await _question_of(instance, old) if await _is_overtaken(instance, old) else None
        return replace(ask, go_on=task.continue_text(old, overtaken))
    question = await _question_of(instance, old)
    if question is None:
        raise RequestError("invalid_request", "The turn has no question to send again. Use continue.")
    return replace(ask, input=[question])


async def _question_of(instance: Instance, turn: Turn) -> Json | None:
    return task.question_of(await instance.store.entries.up_to(turn.id))


async def _is_overtaken(instance: Instance, turn: Turn) -> bool:
    """Whether its conversation has a later turn."""
    found = await instance.store.conversations.get(turn.conversation_id) if turn.conversation_id else None
    return found is not None and found.last_turn is not None and found.last_turn.id != turn.id


async def _start_or_join(instance: Instance, caller: Caller, ask: Ask) -> Started:
    for tries_left in (2, 1, 0):
        try:
            twin = await repeats.twin_of(instance.store, caller, ask, instance.presence.followed)
            if started := await (_join(instance, caller, twin) if twin else _create(instance, caller, ask)):
                return started
        except RequestError as error:
            if error.code not in _MAY_BE_A_RACE or not tries_left:
                raise
    raise conversations.busy()


async def _join(instance: Instance, caller: Caller, found: Stored) -> Started | None:
    """None if the turn has vanished. Once its id has gone out, a refusal can no longer make it do so."""
    try:
        turn = await instance.store.turns.change(
            found.turn.id, lambda turn: None if turn.ended or turn.joined else Write(replace(turn, joined=True))
        )
    except RequestError:
        return None
    await access.attend(instance, caller, turn)
    return Started(turn, events_expired=found.events_expired)


async def _create(instance: Instance, caller: Caller, ask: Ask) -> Started | None:
    """None if a twin with the same idempotency key, or another answer to the same request, was stored first."""
    instance.require_ready()
    # Each turn has a connection to its agent, and clients must still be able to connect.
    limit = min(instance.settings.server.max_turns, share_of_files(2) or math.inf)
    if instance.drivers.count >= limit:
        message = f"This instance is at its limit of {limit} turns (max_turns, or half of its open files)."
        raise RequestError("too_many_turns", message)
    slot = (new_id("resp"), 1)
    instance.drivers.arriving.add(slot)
    try:
        within = None
        if ask.conversation_id:
            within = await access.conversation(instance, caller, ask.conversation_id, write=True)
        opening = await openings.open_turn(instance, caller, ask, slot[0], within)
        if isinstance(opening, Stored):
            return await _join(instance, caller, opening)
        if isinstance(opening, Change):
            return await _enqueue(instance, caller, opening)
        return await _launch(instance, caller, ask, opening, within.revision if within else None)
    finally:
        instance.drivers.arriving.discard(slot)


async def _store(instance: Instance, write: Write, revision: int | None = None) -> bool:
    limits = OwnerLimits(instance.settings.limits.turns_per_owner, instance.settings.limits.starts_per_minute)
    return await instance.store.turns.create(write, revision, limits)


async def _enqueue(instance: Instance, caller: Caller, change: Change) -> Started | None:
    write, _ = write_of(change, 0, 0)
    if not await _store(instance, write):
        return None
    await access.attend(instance, caller, write.turn)
    return Started(write.turn)


async def _launch(
    instance: Instance, caller: Caller, ask: Ask, opening: Opening, revision: int | None
) -> Started | None:
    turn = opening.turn
    if not ask.generate:
        change = input_only.begin_and_end(turn, opening.new_items)
    else:
        change = echo.begin_and_end(turn, opening.echo) if opening.echo else next_step.begin(turn)
    change.entries = [*opening.entries, *change.entries]
    write, frames = first_write_of(instance.settings, change, 0)
    if not await _store(instance, write, revision):
        return None
    turn = write.turn
    if turn.ended:
        return Started(turn)
    log = TurnLog(turn, 0, 0, instance.drivers.flusher.note)
    log.add_committed(frames, len(opening.entries))
    memory = TurnMemory(turn, opening.ids, Output(), opening.history)
    driver = Driver(instance, instance.drivers, ask.route, turn, log, memory, caller.credential)
    instance.drivers.launch(driver, inputs.Begun())
    return Started(turn, driver.first_status)
