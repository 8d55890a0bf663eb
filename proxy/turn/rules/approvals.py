"""Approvals and questions: finding them at the end of a segment, and taking their answers."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.protocol.model.events import notice
from proxy.protocol.model.ids import derived_id
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    Entry,
    approval_response,
    call_key,
    call_result,
    for_clients,
    type_of,
)
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import is_question
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import PendingRequest, Request, Turn
from proxy.turn.model.record_change import Change


def requests_in(request: Request, unanswered: Sequence[Entry]) -> tuple[PendingRequest, ...]:
    requests = []
    for entry in unanswered:
        assert entry.shown is not None and entry.sent is not None
        item = entry.shown
        agent_id = call_key(entry.sent)
        if type_of(item) == APPROVAL_REQUEST:
            if request.options.approvals != "hold" and agent_id:
                item = item | {"id": agent_id}
            requests.append(PendingRequest(call_key(item), "approval", item, agent_id))
        elif is_question(request, item):
            requests.append(PendingRequest(call_key(item), "question", item, agent_id))
    return tuple(requests)


def answer(turn: Turn, request_id: str, given: Json, now: float) -> Change:
    """Record one answer. The last one sets the turn running, for its caller's instance to take."""
    is_open = turn.waiting_for == "answers" and not turn.stop
    asked = next((each for each in (*turn.pending, *turn.answered) if each.id == request_id), None)
    if asked is not None and asked.answer is not None:
        if asked.answer != given:
            raise RequestError("already_answered", "This request already has a different answer.")
        return Change(turn)
    if not is_open:
        raise RequestError("turn_not_waiting", "The turn is not waiting for an answer.")
    if asked is None:
        raise RequestError("pending_request_not_found", "The turn has no pending request with that id.", "id")
    needed = "approve" if asked.kind == "approval" else "text"
    if needed not in given:
        raise RequestError("invalid_request", f"This {asked.kind} is answered with `{needed}`.", needed)
    change = Change(turn, [notice("answered", id=request_id, answer=given)])
    change.set(pending=tuple(replace(each, answer=given) if each is asked else each for each in turn.pending))
    if all(each.answer is not None for each in change.turn.pending):
        change.turn = change.turn.entering("running", now)
    return change


def answer_entries(turn: Turn) -> list[Entry]:
    entries = []
    for number, asked in enumerate(turn.pending, len(turn.answered)):
        if asked.answer is None:
            continue
        ids = {"id": derived_id("ans", turn.id, number)}
        if asked.kind == "approval":
            approve = asked.answer["approve"]
            shown = approval_response(asked.id, approve)
            sent = approval_response(asked.agent_id, approve)
        else:
            shown = call_result(asked.id, asked.answer["text"])
            sent = call_result(asked.agent_id, asked.answer["text"])
        entries.append(Entry("answer", for_clients(shown, ids), sent))
    return entries


def settle(change: Change) -> None:
    """Move the answers out of `pending`. They are remembered, so that a repeated one is still recognised."""
    given = tuple(replace(asked, item={}) for asked in change.turn.pending if asked.answer is not None)
    change.set(pending=(), answered=change.turn.answered + given)
