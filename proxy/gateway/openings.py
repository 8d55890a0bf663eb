"""Fetches what an Ask builds on, and has the rules make a turn's opening of it. Nothing is stored here."""

import time
from dataclasses import replace

from proxy.agents import agent_of
from proxy.config.route import Route
from proxy.gateway import access, replays
from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller, digest
from proxy.protocol.model.items import Entry
from proxy.protocol.model.successors import turn_id_of
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.instance import Instance
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store import TurnStore, conversations, turns
from proxy.store.conversations import Conversation
from proxy.store.records import Stored
from proxy.turn.history import resending, text_answers, threads
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.rules import branching, queue
from proxy.turn.rules.opening import Opening, Past, on_thread, opening_of, require_own_request


async def open_turn(
    instance: Instance, caller: Caller, ask: Ask, turn_id: str, within: Conversation | None
) -> Opening | Stored | Change:
    """An opening, or the turn that a repeated answer began, or the record of a place in the queue."""
    last = within.last_turn if within else None
    if last and branching.repeats_last(last, ask.input):
        return Stored(last, events_expired=False, output=None)
    is_busy = within and (within.queued or (last and not last.ended))
    if is_busy and not (ask.request.options.when_busy == "queue" and ask.generate):
        raise conversations.busy()
    turn = await _blank(instance, caller, ask, turn_id, within)
    items, referenced = await replays.referenced_by(instance.store, caller, ask.input)
    if within and ask.thread:
        earlier = await instance.store.entries.of_conversation(within.id)
        is_large = len(earlier) + len(items) > MANY_ITEMS
        if not is_busy:
            thread = ask.thread
            new, past, go_on = await off_loop(is_large, lambda: on_thread(thread, items, last, earlier))
            return await build_on(instance.store, ask.route, turn, new, {}, past, go_on)
        earlier += [entry for each in within.queued for entry in await instance.store.entries.of_turn(each)]
        if not (items := await off_loop(is_large, lambda: threads.to_queue(ask.input, earlier))):
            raise conversations.busy()
    if is_busy:
        return await off_loop(len(items) > MANY_ITEMS, lambda: queue.joining(turn, items, referenced, ask.go_on, last))
    if within:
        past = Past(last, await instance.store.entries.of_conversation(within.id))
    else:
        past = await _past(instance, caller, ask, resending.resolved(items, referenced))
    past = replace(past, edits=[*ask.edits, *past.edits])
    return await build_on(instance.store, ask.route, turn, items, referenced, past, ask.go_on, ask.generate)


async def build_on(
    store: TurnStore,
    route: Route,
    blank: Turn,
    items: list[Json],
    referenced: dict[str, Entry],
    past: Past,
    go_on: str | None,
    generates: bool = True,
) -> Opening | Stored:
    """The opening on this history. An answer that is given again gets the turn that it began."""
    is_large = len(past.earlier) + len(items) > MANY_ITEMS
    opening = await off_loop(is_large, lambda: opening_of(blank, items, referenced, past, go_on))

    turn = opening.turn
    if opening.grants and past.last and past.last.pending:
        require_own_request(turn, past.last, is_certain=True)
    elif opening.grants and (asker := await store.lookups.with_output(turn.owner, opening.grants[0])):
        require_own_request(turn, asker.turn, is_certain=False)
    first_id = await store.lookups.answer_to(turn.answers) if turn.answers else None
    first = await store.turns.get(first_id, output=False) if first_id else None
    if first_id and branching.repeats_first(opening, first.turn if first else None) and first:
        return first
    turn = branching.claiming(turn, bool(first_id), generates)
    last = past.last
    if last and branching.may_fork_session(turn, last) and await store.lookups.has_successor(last):
        last = None
    agent = agent_of(route)
    turn = agent.opening(turn, last, opening.history, opening.new_items)
    if not opening.echo:
        agent.require_fit(turn, opening.history)
    return replace(opening, turn=turn)


async def _blank(instance: Instance, caller: Caller, ask: Ask, turn_id: str, within: Conversation | None) -> Turn:
    now = time.time()
    needs_caller = ask.route.credentials == "forward" and caller.credential.is_given
    return Turn(
        id=turn_id,
        owner=within.owner if within else await caller.owner(ask.route.origin),
        owner_name=await caller.shown_name(ask.route.origin),
        request=replace(ask.request, headers=caller.headers, needs_caller=needs_caller),
        created_at=now,
        since=now,
        conversation_id=ask.conversation_id,
        idempotency_key=ask.idempotency_key and digest(ask.idempotency_key),
        holder=instance.instance_id,
    )


async def _past(instance: Instance, caller: Caller, ask: Ask, items: list[Json]) -> Past:
    if ask.parent_id:
        parent = await _parent(instance, caller, turn_id_of(ask.parent_id))
        return Past(parent, await instance.store.entries.up_to(parent.id))
    return await replays.recognise(instance.store, await caller.owners(ask.route.origin), ask.request, items)


async def _parent(instance: Instance, caller: Caller, turn_id: str) -> Turn:
    try:
        parent = (await access.find(instance, caller, turn_id)).turn
        if parent.ended and text_answers.asks(parent):
            # With `store: false` it is kept for its answer, and for nothing else.
            await caller.require(parent.owner, turns.not_found(turn_id), write=True)
        else:
            parent = (await access.turn(instance, caller, turn_id, write=True)).turn
    except RequestError as error:
        if error.code != "response_not_found":
            raise
        raise RequestError("previous_response_not_found", error.message, "previous_response_id") from None
    if not parent.ended:
        raise conversations.busy()
    queue.require_begun(parent)
    return parent
