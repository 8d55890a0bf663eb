"""A turn as the Response that clients see."""

from collections.abc import Sequence
from typing import Any

from proxy.protocol.ids import OWN_PREFIX
from proxy.protocol.items import APPROVAL_REQUEST, CALL, RESULT, call_key, type_of
from proxy.protocol.jsonio import Json
from proxy.protocol.usage import add_usage, no_usage
from proxy.turn import approvals
from proxy.turn.record import Turn

# The schema requires each of these; a Response repeats the request's value where it has one.
_ECHOED: Json = {
    "instructions": None,
    "tool_choice": "auto",
    "truncation": "disabled",
    "parallel_tool_calls": True,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "temperature": 1.0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}


def endpoint_in(path: str) -> str | None:
    """The NAME of /serving-endpoints/NAME/invocations."""
    names = path.split("/")
    return names[2] if len(names) == 4 and (names[1], names[3]) == ("serving-endpoints", "invocations") else None


def response_of(turn: Turn, items: Sequence[Json]) -> Json:
    request, failure = turn.request, turn.failure
    body = request.body
    return {
        "id": turn.id,
        "object": "response",
        "created_at": int(turn.created_at),
        "completed_at": int(turn.since) if turn.state == "completed" else None,
        "status": turn.state if turn.ended else "in_progress",
        "model": endpoint_in(request.path) or body.get("model") or request.route,
        "output": [item for item in items if _in_output(turn, item)],
        "error": {"code": failure.code, "message": failure.kind.message}
        if failure and turn.state == "failed"
        else None,
        "incomplete_details": _incomplete_details(turn),
        "usage": add_usage(no_usage(), turn.usage),
        "previous_response_id": turn.parent_id,
        "conversation": {"id": turn.conversation_id} if turn.conversation_id else None,
        "store": request.store,
        "background": request.background,
        "tools": [_tool(tool) for tool in body.get("tools") or ()],
        "text": _with_defaults(body.get("text") or {}, format={"type": "text"}),
        "reasoning": _with_defaults(body.get("reasoning"), effort=None, summary=None),
        **{key: default if body.get(key) is None else body[key] for key, default in _ECHOED.items()},
        **turn.side_outputs,
        "longtask": status_of(turn),
    }


def status_of(turn: Turn) -> Json:
    return {
        "state": turn.state,
        "owner": turn.shown_owner,
        "route": turn.request.route,
        "waiting_for": turn.waiting_for,
        "segments": turn.segments,
        "checkpoints": turn.checkpoints,
        "steps": turn.steps,
        "stalled_since": turn.stalled_since,
        "ended_at": turn.since if turn.ended else None,
        "stopped_by": turn.stopped_by,
        "agent_stopped": turn.agent_stopped,
        "pending": [ask.view() for ask in turn.pending],
        "steering": [steer.view() for steer in turn.steering],
        "never_returned": turn.never_returned,
        "next_actions": turn.next_actions if turn.ended else [],
        "history_edits": turn.edits,
        "failure": turn.failure.block() if turn.failure else None,
    }


def _in_output(turn: Turn, item: Json) -> bool:
    if type_of(item) not in (CALL, RESULT, APPROVAL_REQUEST):
        return True
    key = call_key(item)
    if key.startswith(OWN_PREFIX):
        return False
    return (
        turn.request.options.tools_in_output
        or any(ask.id == key for ask in turn.pending)
        or approvals.is_client_call(turn.request, item)
    )


def _incomplete_details(turn: Turn) -> Json | None:
    if turn.failure is None or turn.state != "incomplete":
        return None
    is_output_limit = turn.failure.code == "agent_output_limit_exceeded"
    return {"reason": turn.incomplete_reason or ("max_output_tokens" if is_output_limit else turn.failure.code)}


def _tool(tool: Any) -> Any:
    is_function = isinstance(tool, dict) and tool.get("type") == "function"
    return _with_defaults(tool, description=None, parameters=None, strict=None) if is_function else tool


def _with_defaults(value: Any, **defaults: Any) -> Any:
    return defaults | value if isinstance(value, dict) else value
