"""A steer as a socket's client knows it. The turn joins steers that are pending together, but here each has an id."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import APPROVAL_REQUEST, APPROVAL_RESPONSE, CALL, call_key, type_of, user_message
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import calls_left_in
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Request
from proxy.turn.views.shown_items import asks_in_text_alone

_CODES = {
    "invalid_request": "invalid_input",
    "steer_too_large": "too_many_pending_steers",
    "turn_not_running": "response_already_completed",
    "turn_waiting": "response_not_active",
}


@dataclass(frozen=True, slots=True)
class Submission:
    id: str
    previous_response_id: str
    # As the client gave it, to be handed back so.
    input: Any
    text: str

    def accepted(self) -> Json:
        return {"type": "response.steer.accepted", "steer": self._named()}

    def pending(self, required_input: list[Json]) -> Json:
        why = {"reason": "waiting_for_required_input", "required_input": required_input}
        return {"type": "response.steer.pending", "steer": self._named(), **why}

    def failed(self, code: str, message: str) -> Json:
        return _failed(self._named() | {"input": self.input}, code, message)

    def _named(self) -> Json:
        return {"id": self.id, "previous_response_id": self.previous_response_id}


def refused(steer: Json, error: RequestError) -> Json:
    """For a steer that was never accepted, and so has no id."""
    given = {key: steer.get(key, "") for key in ("previous_response_id", "input")}
    return _failed(given, _CODES.get(error.code, error.code), error.message)


def _failed(steer: Json, code: str, message: str) -> Json:
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return {"type": "response.steer.failed", "steer": steer, "error": error}


def required_input_of(request: Request, response: Json) -> list[Json]:
    """The results and approvals that the client owes for a turn that has ended."""
    owed = calls_left_in(request, response)
    if request.options.approvals != "text" and not asks_in_text_alone(request):
        owed += [each["item"] for each in response["longtask"]["pending"]]
    return [_stub(item) for item in owed]


def _stub(item: Json) -> Json:
    if type_of(item) == APPROVAL_REQUEST:
        return {"type": APPROVAL_RESPONSE, "approval_request_id": call_key(item)}
    kind = call_kind(item)
    assert kind is not None
    stub = {"type": kind.result_type, "call_id": call_key(item)}
    return stub | {key: item[key] for key in (("name",) if kind.type == CALL else ("execution",)) if key in item}


def with_steers(items: Sequence[Json], steers: Sequence[Submission]) -> list[Json]:
    """The steers go ahead of the client's own words. Its results stay first: a model takes none after a message."""
    answers = list(takewhile(lambda item: result_kind(item) or type_of(item) == APPROVAL_RESPONSE, items))
    return [*answers, *(user_message(each.text) for each in steers), *items[len(answers) :]]
