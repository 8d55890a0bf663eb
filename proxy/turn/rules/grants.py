"""Tells a replayed approval from a new one when the turns are gone, by a mark that each request leaves behind."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from proxy.protocol.model.calls import result_kind
from proxy.protocol.model.items import APPROVAL_RESPONSE, Entry, approval_run_by, call_key, is_message, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import decisions, likeness
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn


def asked_by(turn: Turn) -> list[str]:
    """The marks of what an ended turn leaves for the next one to decide."""
    return [_mark_of(turn, each.agent_id, each.item) for each in turn.pending if each.kind == "approval"]


def decided_by(turn: Turn, opening: Sequence[Entry]) -> dict[str, bool]:
    """Whether a new turn approves each request that it decides, by its mark."""
    requests = {call_key(item): item for item in turn.request.answered_requests}
    if not requests:
        return {}
    sent = [entry.sent for entry in opening if entry.sent and entry.kind != "revision"]
    replies = list(takewhile(lambda item: not is_message(item, "assistant"), reversed(sent)))
    # The agent has acted on an answer that a call or a thought of its own follows, and on one whose tool has run.
    if APPROVAL_RESPONSE not in map(type_of, takewhile(_may_be_clients, replies)):
        return {}
    ran = {approval_run_by(item) or (result_kind(item) and call_key(item)) for item in replies}
    made = decisions.made_in(reversed(replies))
    return {_mark_of(turn, key, requests[key]): made[key] for key in made if key in requests and key not in ran}


def require_no_replay(turn: Turn, repeated: Iterable[bool]) -> None:
    """For a turn whose every decision was made before. One that is known to be its request's first answer stands."""
    if any(repeated) and not turn.answers:
        message = "This request was answered already, so nothing was run. Leave the answer out, and ask again."
        raise RequestError("already_answered", message, "input")


def _may_be_clients(item: Json) -> bool:
    return type_of(item) in ("message", APPROVAL_RESPONSE) or bool(result_kind(item))


def _mark_of(turn: Turn, agent_id: str, request: Json) -> str:
    return ascii([turn.owner, *likeness.essence(request | {"id": agent_id})])
