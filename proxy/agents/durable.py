"""Databricks' DurableAgentServer. An invocation has a log with cursors, and a session keeps the history."""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from proxy.agents import restarts, sessions
from proxy.agents.agent_bricks import INTERRUPT_LABEL, TemplateEvents
from proxy.agents.interface import Agent, BrokenLogError, SegmentRequest, Translator
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    Entry,
    call_key,
    is_message,
    text_of,
    type_of,
)
from proxy.protocol.stitch.segment import MAX_NESTING
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.repair import Edit
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.inputs import AgentRun
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities

# How far back a call or a request for approval is looked for.
_RECENT_ITEMS = 200
# Chunks that are one delta, as the server writes them. Nearly all are, and these spare them a second parse.
_TEMPLATE_DELTA = re.compile(
    rb"id: ([0-9]{1,18})\nevent: delta\n"
    rb'data: \{"type": "delta", "content": ("(?:[ !#-\[\]-~]++|\\[!-~])++"), "id": "([\w-]++)"\}\n\n'
)
_RESPONSES_DELTA = re.compile(rb"id: ([0-9]{1,18})\nevent: response\.output_text\.delta\n(data: \{[ -~]++\n\n)")
_DELTA_FRAME = b'data: {"type":"response.output_text.delta","item_id":"%b","delta":%b}\n\n'


class Durable(Agent):
    keeps_history = True
    # 409 is for an id that it has with another body. The id is this segment's alone, so that run is ours.
    started_statuses = (200, 202, 409)

    def abilities(self, turn: Turn) -> Abilities:
        return Abilities(reattaches=True, knows_repeats=True)

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        return sessions.following(
            replace(turn, request=replace(turn.request, can_cut=False, fills_deltas=True)), last, new_items
        )

    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        route = self.route
        run = _run_of(turn)
        edits: list[Edit] = []
        approved: list[str] = []
        if turn.agent_session:
            new = sessions.unsent(turn, history, additions)
            earlier = history.newest(_RECENT_ITEMS + turn.unsent_items)[: -turn.unsent_items or None]
            given = _resuming(_awaiting_approval(earlier), new, edits, approved)
        else:
            whole = history.payload({}, "messages", additions, route.max_request_bytes - 512, route.on_overflow)
            given = jsonio.loads(whole.data)
            edits = whole.edits
        given["messages"] = [_as_template_message(item) for item in given["messages"]]
        if custom_inputs := turn.request.body.get("custom_inputs"):
            given["custom_inputs"] = custom_inputs
        value = given["messages"] if len(given) == 1 else given
        body = {"id": run.id, "session_id": run.session, "input": value, "background": True, "stream": True}
        payload = sessions.payload_of(turn, body, route.max_request_bytes, edits, approved)
        return SegmentRequest(invocations_url(route.upstream), payload)

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator:
        return _InvocationLog(stitcher, history, _run_of(turn))

    def log_url(self, turn: Turn, run: AgentRun) -> str:
        return invocations_url(self.route.upstream, f"/{run.id}/events")

    def result_url(self, turn: Turn, run: AgentRun) -> str:
        return invocations_url(self.route.upstream, f"/{run.id}")


def invocations_url(app: str, ending: str = "") -> str:
    """People paste the app's address, or that of its API."""
    path, mark, query = app.partition("?")
    return f"{path.removesuffix('/invocations').removesuffix('/api')}/api/invocations{ending}{mark}{query}"


def _run_of(turn: Turn) -> AgentRun:
    """Every holder derives the same id, which is what makes a segment safe to send again."""
    run_id, session = (str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in (f"{turn.id} {turn.segments}", turn.id))
    return AgentRun(run_id, turn.agent_session or session)


def _awaiting_approval(items: Sequence[Json]) -> list[Json]:
    """The requests that the session is paused on. Anything that it was sent since has ended that pause."""
    waiting: list[Json] = []
    for item in items:
        if type_of(item) == APPROVAL_REQUEST:
            waiting.append(item)
        elif type_of(item) == APPROVAL_RESPONSE or is_message(item, "user"):
            waiting = []
    return waiting


def _resuming(requests: Sequence[Json], new: Sequence[Json], edits: list[Edit], approved: list[str]) -> Json:
    """Every request gets a decision, in the terms in which it was asked. One that has no answer is denied."""
    answers = {item.get("approval_request_id"): item for item in new if type_of(item) == APPROVAL_RESPONSE}
    messages = [item for item in new if type_of(item) != APPROVAL_RESPONSE]
    if not requests:
        return {"messages": messages}
    keys = list(map(call_key, requests))
    approved += [key for key in keys if answers.get(key, {}).get("approve")]
    edits += [("approval_denied", key) for key in keys if key not in answers]
    if any(request.get("server_label") != INTERRUPT_LABEL for request in requests):
        return {"messages": [*(answers.get(key) or _denial(key) for key in keys), *messages]}
    # A template that resumes reads no message but the reason for a rejection.
    reason = "\n\n".join(text_of(item) for item in messages if is_message(item, "user"))
    decisions = [_decision(request, call_key(request) in approved, reason) for request in requests]
    return {"messages": messages, "resume": {"decisions": decisions}}


def _denial(key: str) -> Json:
    return {"type": APPROVAL_RESPONSE, "id": key, "approval_request_id": key, "approve": False}


def _decision(request: Json, is_approved: bool, reason: str) -> Json:
    names = {"call_id": request["agent_call_id"]} if "agent_call_id" in request else {}
    if is_approved:
        return {"type": "approve", **names}
    return {"type": "reject", **names} | ({"message": reason} if reason else {})


def _as_template_message(item: Json) -> Json:
    text = sessions.plain_text_of(item)
    return item if text is None else {"role": item.get("role", "user"), "content": text}


class _CursorParser(sse.Parser):
    """Gives each event's `id:` line in the place of its name, which the data repeats."""

    __slots__ = ()

    def _end_line(self, line: bytes, found: list[tuple[bytes, bytes]]) -> None:
        if not line.startswith(b"event:"):
            super()._end_line(b"event:" + line[3:] if line.startswith(b"id:") else line, found)


class _InvocationLog(Translator):
    """Passes each event on once. Cursors only rise: they are shared with other runs, so a gap means nothing."""

    ends_with_connection = False

    def __init__(self, stitcher: Stitcher, history: AgentHistory, run: AgentRun) -> None:
        super().__init__(stitcher, history)
        self.run = run
        self._parser = _CursorParser()
        self._cursor = -1
        self._template = TemplateEvents(run.id[:8], self._recent)
        # The calls of an attempt that crashed get no result. Those of earlier runs may.
        self._open_before = set(history.open_calls)
        self._abandoned = set[str]()
        self._items_before = stitcher.item_count
        self._has_started = False
        self._failure: Json | None = None

    def reconnect(self) -> str:
        self._parser = _CursorParser()
        return f"after={max(0, self._cursor)}"

    def frames(self, chunk: bytes) -> Iterable[bytes]:
        if (delta := _TEMPLATE_DELTA.fullmatch(chunk)) and delta[3].decode() == self._template.open_message:
            frame = _DELTA_FRAME % (delta[3], delta[2])
        elif delta := _RESPONSES_DELTA.fullmatch(chunk):
            frame = delta[2]
        if not delta or not self._parser.at_rest or self.needs_result or (cursor := int(delta[1])) <= self._cursor:
            return self._new_frames(chunk)
        self._cursor = cursor
        self.count += 1
        return (frame,)

    def _new_frames(self, chunk: bytes) -> Iterator[bytes]:
        for cursor, payload in self._parser.events(chunk):
            if not cursor.isdigit():
                raise BrokenLogError("an event of the agent's log has no cursor")
            if int(cursor) > self._cursor and not self.needs_result:
                self._cursor = int(cursor)
                self.count += 1
                yield from self._translated(payload)

    def result_frames(self, result: Any) -> Iterator[bytes]:
        result = result if isinstance(result, dict) else {}
        if self._failure is not None:
            yield _frame({"type": "error", "error": self._failure.get("error") or result.get("error") or "run.failed"})
            return
        own = self._stitcher.output.snapshot()[self._first_item :]
        if restarts.has_message(own):
            said = "".join(text_of(item) for item in own if type_of(item) == "message")
            yield from map(_frame, self._template.answer_beyond(said, result.get("output")))
        else:
            only_text = self._stitcher.item_count > self._items_before
            yield from map(_frame, self._template.of_output(result.get("output"), only_text))
        yield sse.DONE

    def _recent(self) -> list[Json]:
        return [item for item in self._history.newest(_RECENT_ITEMS) if call_key(item) not in self._abandoned]

    def _translated(self, payload: bytes) -> Iterator[bytes]:
        try:
            event = jsonio.loads_within(payload, MAX_NESTING)
        except ValueError as error:
            raise BrokenLogError(f"an event is not JSON, or is nested too deeply: {error}") from None
        kind = event.get("type") if isinstance(event, dict) else None
        if kind in TemplateEvents.TYPES:
            yield from map(_frame, self._template.of_event(event))
        elif kind == "run.started":
            if self._has_started:
                restarts.require_no_text(self._stitcher.output.items[self._first_item :])
                self.on_restart()
                self._abandoned = self._history.open_calls.keys() - self._open_before
            self._has_started = True
        elif kind == "run.failed":
            self._failure = event
            self.needs_result = True
        elif kind == "run.completed":
            own = self._stitcher.output.items[self._first_item :]
            if any(type_of(item) == APPROVAL_REQUEST for item in own):
                yield sse.DONE
            else:
                self.needs_result = True
        else:
            yield sse.frame(payload.replace(b"\n", b" "))


def _frame(event: Json) -> bytes:
    return sse.frame(jsonio.dumps(event))
