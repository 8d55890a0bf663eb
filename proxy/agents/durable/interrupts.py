"""A template's interrupts as requests for approval, and their answers as the `resume` that each one expects."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from proxy.protocol.model.items import APPROVAL_REQUEST, call_key, string_at
from proxy.protocol.wire.jsonio import Json, as_text

# The `server_label` of a request that was an interrupt, and the `name` of one that names no tool.
LABEL = "agent"
PLAIN = "interrupt"


def requests_of(interrupt: Json) -> list[Json]:
    """They have no `id` yet. Each keeps what its answer must name."""
    value = interrupt.get("value")
    fields = value if isinstance(value, dict) else {}
    request = {"type": APPROVAL_REQUEST, "server_label": LABEL, "interrupt_id": string_at(interrupt, "id")}
    if fields.get("type") == "tool_approval" and "tool_call_id" in fields:
        return [request | action_of(fields) | {"agent_call_id": fields["tool_call_id"], "is_per_call": True}]
    return [
        request | action_of(action) | ({"agent_call_id": action["call_id"]} if action.get("call_id") else {})
        for action in objects_in(fields.get("action_requests")) or [{"name": PLAIN, "args": value}]
    ]


def resume_of(requests: Sequence[Json], approved: Collection[str], reason: str) -> Any:
    by_interrupt = groupby(requests, lambda request: string_at(request, "interrupt_id"))
    values = {key: _value_of(list(group), approved, reason) for key, group in by_interrupt}
    return values if len(values) > 1 else next(iter(values.values()))


def _value_of(requests: Sequence[Json], approved: Collection[str], reason: str) -> Any:
    if requests[0].get("name") == PLAIN:
        # The graph gets the value as it is, and would take any object or text for a yes.
        return all(call_key(request) in approved for request in requests)
    decisions = [_decision(request, call_key(request) in approved, reason) for request in requests]
    return decisions[0] if requests[0].get("is_per_call") else {"decisions": decisions}


def _decision(request: Json, is_approved: bool, reason: str) -> Json:
    decision = {"type": "approve" if is_approved else "reject"}
    if "agent_call_id" in request and not request.get("is_per_call"):
        decision["call_id"] = request["agent_call_id"]
    return decision | {"message": reason} if reason and not is_approved else decision


def action_of(call: Json) -> Json:
    return {"name": string_at(call, "name"), "arguments": as_text(call.get("args") or {})}


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
