"""Starts turns: from a request, or on top of an ended turn."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from proxy.agents import agent_of
from proxy.config.agent_identity import bound_to
from proxy.gateway import replays
from proxy.gateway.access import Access
from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller, digest
from proxy.protocol.model.calls import tools_declared_in
from proxy.protocol.model.ids import Ids, derived_id
from proxy.protocol.model.items import Entry
from proxy.protocol.model.output import Output
from proxy.protocol.model.successors import turn_id_of
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.cluster.presence import Presence
from proxy.runtime.context import Context, new_id
from proxy.runtime.driver.driver import Driver
from proxy.runtime.driver.first_status import FirstStatus
from proxy.runtime.driver.memory import TurnMemory, earlier_entries, ids_for
from proxy.runtime.driver.record_writer import write_of
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store import conversations
from proxy.store.limits import OwnerLimits
from proxy.store.records import Stored
from proxy.store.turns import Write
from proxy.turn.history import history_edits, recognition, text_answers, too_large, transcript
from proxy.turn.history.repair import Edit
from proxy.turn.machine import next_step
from proxy.turn.model import inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import follow_up, input_only


@dataclass(frozen=True)
class Started:
    turn: Turn
    # None for a caller that joined a turn which an earlier request began.
    first_status: FirstStatus | None = None
    events_expired: bool = False


@dataclass(frozen=True)
class _Opening:
    """What a new turn makes of its input and the history before it."""

    ids: Ids
    own: list[Entry]
    edits: list[Edit]
    history: transcript.AgentHistory
    input_tools: list[Json]


class Starter:
    """Admits a turn, stores it and gives it a driver, or joins a repeated request to the turn that it began."""

    def __init__(self, context: Context, drivers: DriverRegistry, access: Access, presence: Presence) -> None:
        self._context = context
        self._drivers = drivers
        self._access = access
        self._presence = presence

    async def start(self, caller: Caller, start: Ask) -> Started:
        start = replace(start, request=bound_to(start.route, start.request))
        if start.parent_id:
            start = replace(start, parent_id=turn_id_of(start.parent_id))
        is_keyless_retry = start.earlier_tries is not None and not start.idempotency_key
        if is_keyless_retry or (caller.is_anonymous and caller.credential.is_given):
            # Several people may be one owner, so a retry is known by its credential too.
            shown = ascii([start.request.digest, sorted(caller.credential.headers.items()), caller.credential.query])
            start = replace(start, request=replace(start.request, digest=digest(shown)))
        with self._context.metrics.counting_refusals(start.route.name):
            return await self._context.tasks.shielded(self._start_or_join(caller, start))

    async def ask_on(
        self,
        caller: Caller,
        turn_id: str,
        action: Literal["continue", "resend"],
        background: bool,
        key: str | None,
        content: str,
        earlier_tries: int | None,
    ) -> Ask:
        """`content` is the digest that a second call with the same idempotency `key` must match."""
        old = (await self._access.turn(caller, turn_id, write=True)).turn
        if not old.ended:
            raise conversations.busy()
        route = self._context.settings.route_named(old.request.route)
        if route is None or route.mode != "turns":
            raise RequestError("invalid_request", f"The turn's route, {old.request.route!r}, is no longer configured.")
        request = replace(old.request, background=background, digest=content)
        start = Ask(
            route, request, [], old.conversation_id, None if old.conversation_id else old.id, key, earlier_tries
        )
        if action == "continue":
            return replace(start, go_on=follow_up.go_on_text(old.failure))
        question = transcript.opening_question(await self._context.store.entries.up_to(old.id))
        if question is None:
            raise RequestError("invalid_request", "The turn has no question to send again. Use continue.")
        return replace(start, input=[question])

    async def _start_or_join(self, caller: Caller, start: Ask) -> Started:
        if joined := await self._join(caller, start):
            return joined
        try:
            started = await self._create(caller, start)
        except RequestError as error:
            # The turn that keeps the conversation busy may be this request's twin.
            if error.code != "conversation_busy" or not (started := await self._join(caller, start)):
                raise
        return started or await self._start_or_join(caller, start)

    async def _join(self, caller: Caller, start: Ask) -> Started | None:
        if start.idempotency_key is None and not start.earlier_tries:
            return None
        turns = self._context.store.turns
        follows = start.conversation_id or start.parent_id
        for owner in await (caller.reached_owners() if follows else caller.owners(start.route.origin)):
            if not (found := await self._twin(owner, start)):
                continue
            if found.turn.request.digest != start.request.digest:
                raise RequestError("idempotency_conflict", "This Idempotency-Key was used with another request.")
            try:
                # Its id is about to go out, so a refusal can no longer make the turn vanish.
                turn = await turns.change(
                    found.turn.id, lambda turn: None if turn.ended or turn.joined else Write(replace(turn, joined=True))
                )
            except RequestError:
                return None
            await self._access.attend(caller, turn)
            return Started(turn, events_expired=found.events_expired)
        return None

    async def _twin(self, owner: str, start: Ask) -> Stored | None:
        store = self._context.store
        if start.idempotency_key:
            return await store.lookups.with_key(owner, digest(start.idempotency_key))
        # One that somebody still follows is another caller's, who asked the same.
        running = await store.lookups.running_with_digest(owner, start.request.digest)
        left = set(running).difference(self._presence.followed)
        return await store.turns.get(left.pop()) if left else None

    async def _create(self, caller: Caller, start: Ask) -> Started | None:
        """None if a twin with the same idempotency key was stored first."""
        self._admit()
        slot = (new_id("resp"), 1)
        self._drivers.arriving.add(slot)
        try:
            referenced = await replays.referenced_by(self._context.store, caller, start.input)
            start, on_stored_turn = await self._recognised(caller, start, referenced)
            if on_stored_turn:
                try:
                    return await self._store_and_launch(caller, on_stored_turn, slot[0], referenced)
                except RequestError as error:
                    # With a part of that turn's history deleted, what the client sent is all that there is.
                    if error.code != "previous_response_not_found":
                        raise
            return await self._store_and_launch(caller, start, slot[0], referenced)
        finally:
            self._drivers.arriving.discard(slot)

    async def _recognised(self, caller: Caller, start: Ask, referenced: Mapping[str, Entry]) -> tuple[Ask, Ask | None]:
        """The start, marked so that its turn can be recognised, and the same on top of the turn that it replays."""
        is_wanted = start.recognise or recognition.applies_to(start.request) or agent_of(start.route).keeps_history
        if start.conversation_id or start.parent_id or not is_wanted:
            return start, None
        owners = await caller.owners(start.route.origin)
        items = replays.resolved(start.input, referenced)
        found = await replays.recognise(self._context.store, owners, start.request, items)
        start = replace(start, request=replace(start.request, history_digest=found.history_digest))
        if found.parent_id is None:
            return start, None
        return start, replace(start, input=start.input[found.new_from :], parent_id=found.parent_id, is_recognised=True)

    def _admit(self) -> None:
        context = self._context
        context.require_ready()
        if self._drivers.count >= context.settings.server.max_turns:
            limit = context.settings.server.max_turns
            raise RequestError("too_many_turns", f"This instance is at its limit of {limit} turns (max_turns).")

    async def _store_and_launch(
        self, caller: Caller, start: Ask, turn_id: str, referenced: Mapping[str, Entry]
    ) -> Started | None:
        context = self._context
        now = time.time()
        owner, revision, last = await self._what_it_follows(caller, start)
        earlier = await earlier_entries(context.store, start.conversation_id, start.parent_id, turn_id)
        opening = await off_loop(
            len(earlier) + len(start.input) > MANY_ITEMS, lambda: _opening_of(start, turn_id, last, earlier, referenced)
        )
        own = opening.own
        history = opening.history
        added = list(takewhile(lambda entry: entry.kind == "input", reversed(earlier)))
        needs_caller = start.route.credentials == "forward" and caller.credential.is_given
        turn = Turn(
            id=turn_id,
            owner=owner,
            owner_name=await caller.shown_name(start.route.origin),
            request=replace(
                start.request,
                headers=caller.headers,
                needs_caller=needs_caller,
                input_tools=opening.input_tools,
            ),
            created_at=now,
            since=now,
            conversation_id=start.conversation_id,
            parent_id=start.parent_id,
            idempotency_key=start.idempotency_key and digest(start.idempotency_key),
            has_large_additions=too_large.may_be_refused(added),
            holder=context.instance_id,
            edits=history_edits.merged({}, history.edits + opening.edits),
        )
        new_items = sum(1 for entry in (*added, *own) if entry.sent)
        turn = agent_of(start.route).opening(turn, last, history, new_items)
        if turn.agent_session and start.parent_id:
            # A session cannot branch, so the agent still has the turns that went on from the same parent.
            others = await context.store.lookups.children_of(start.parent_id, history_edits.MAX_IDS)
            turn = replace(turn, edits=history_edits.merged(turn.edits, [("session_shared", each) for each in others]))
        change = next_step.begin(turn) if start.generate else input_only.begin_and_end(turn, new_items)
        change.entries = own
        write, frames = write_of(change, 0, 0)
        allowed = OwnerLimits(context.settings.limits.turns_per_owner, context.settings.limits.starts_per_minute)
        if not await context.store.turns.create(write, revision, allowed):
            return None
        turn = write.turn
        if turn.ended:
            return Started(turn)
        log = TurnLog(turn, 0, 0, self._drivers.flusher.note)
        log.add_committed(frames, len(own))
        memory = TurnMemory(turn, opening.ids, Output(), history)
        driver = Driver(context, self._drivers, start.route, turn, log, memory, caller.credential)
        self._drivers.launch(driver, inputs.Begun())
        return Started(turn, driver.first_status)

    async def _what_it_follows(self, caller: Caller, start: Ask) -> tuple[str, int | None, Turn | None]:
        """The new turn's owner, its conversation's revision, and the turn before it."""
        last = None
        if start.conversation_id:
            conversation = await self._access.conversation(caller, start.conversation_id, write=True)
            if conversation.last_turn and not conversation.last_turn.ended:
                raise conversations.busy()
            return conversation.owner, conversation.revision, conversation.last_turn
        if start.parent_id:
            try:
                last = (await self._access.turn(caller, start.parent_id, write=True)).turn
            except RequestError as error:
                if error.code != "response_not_found":
                    raise
                raise RequestError("previous_response_not_found", error.message, "previous_response_id") from None
            if not last.ended:
                raise conversations.busy()
        return await caller.owner(start.route.origin), None, last


def _opening_of(
    start: Ask, turn_id: str, last: Turn | None, earlier: list[Entry], referenced: Mapping[str, Entry]
) -> _Opening:
    ids = ids_for(turn_id, start.conversation_id, earlier)
    # Outside a conversation, inputs and outputs are lists of their own and may share ids.
    input_ids = ids if start.conversation_id else ids_for(derived_id("in", turn_id, "in"), None, ())
    own, edits = _opening_entries(start, turn_id, last, earlier, input_ids, referenced)
    history = transcript.AgentHistory(earlier, own)
    input_tools = tools_declared_in(entry.sent for entry in (*earlier, *own) if entry.sent)
    return _Opening(ids, own, edits, history, input_tools)


def _opening_entries(
    start: Ask, turn_id: str, last: Turn | None, earlier: list[Entry], ids: Ids, referenced: Mapping[str, Entry]
) -> tuple[list[Entry], list[Edit]]:
    own, edits = transcript.input_entries(start.input, earlier, ids, referenced)
    question_tools = {*start.request.options.question_tools, *(last.request.options.question_tools if last else ())}
    given = replays.resolved(start.input, referenced)
    own, answered = text_answers.with_answers(turn_id, own, earlier, given, question_tools)
    if start.go_on:
        own.append(follow_up.message_entry("continue", derived_id("msg", turn_id, "c"), start.go_on))
    if start.is_recognised and start.parent_id:
        edits.append(("history_recognised", start.parent_id))
    return own, edits + answered
