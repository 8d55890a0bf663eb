"""A turn as the Response that clients see."""

from collections.abc import Sequence
from typing import Any, NotRequired

from typing_extensions import TypedDict

from proxy.protocol.model.ids import own_id
from proxy.protocol.model.items import for_clients, output_text, string_at
from proxy.protocol.model.usage import usage_for_clients
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.failures import FailureBlock
from proxy.turn.model.record import PendingView, SteerView, Turn
from proxy.turn.model.states import State, WaitingFor
from proxy.turn.views import answer, shown_items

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
    request = turn.request
    failure = turn.failure
    body = request.body
    said = _with_the_agents(body, turn.agent_response)
    items = answer.with_phases(turn, items)
    return {
        "id": turn.id,
        "object": "response",
        "created_at": int(turn.created_at),
        "completed_at": int(turn.since) if turn.state == "completed" else None,
        "status": "in_progress" if turn.state in ("running", "waiting") else turn.state,
        "model": endpoint_in(request.path) or body.get("model") or request.route,
        "output": shown_items.in_output(turn, items),
        "error": {"code": failure.code, "message": failure.kind.message}
        if failure and turn.state == "failed"
        else None,
        "incomplete_details": _incomplete_details(turn),
        "usage": usage_for_clients(turn.usage),
        "previous_response_id": turn.parent_id,
        "conversation": {"id": turn.conversation_id} if turn.conversation_id else None,
        "store": request.store,
        "background": request.background,
        **{key: value for key, value in turn.agent_response.items() if key != "model"},
        "tools": [_tool(tool) for tool in said.get("tools") or ()],
        "text": _with_defaults(said.get("text") or {}, format={"type": "text"}),
        "reasoning": _with_defaults(said.get("reasoning"), effort=None, summary=None),
        **{key: default if said.get(key) is None else said[key] for key, default in _ECHOED.items()},
        **turn.side_outputs,
        "longtask": status_of(turn, answer.text_in(turn, items)),
    }


def error_in(response: Json) -> Json | None:
    """The failure that a client should raise on. The agent's output limit is a result like any other."""
    failure: Json | None = response["longtask"]["failure"]
    return None if failure and failure["code"] == "agent_output_limit_exceeded" else failure


def with_failure_alone(response: Json) -> Json:
    """For a client that has had the status 200, and would take any other text for the answer."""
    failure = response["longtask"]["failure"]
    return response | {
        "output": [own_message(response["id"], "message", failure["message"])],
        # Without it, a framework that wants JSON asks again, and so undoes a Stop. The AI SDK needs its type.
        "error": {"type": "server_error", "code": failure["code"], "message": failure["message"]},
    }


def own_message(turn_id: str, name: str, text: str) -> Json:
    """The proxy speaks only at a turn's end, so nothing follows this."""
    message = {"type": "message", "content": [output_text(text)], "phase": answer.FINAL}
    return for_clients(message, {"id": own_id(turn_id, name)})


class HistoryEdit(TypedDict):
    count: int
    ids: list[str]


class Status(TypedDict):
    state: State
    owner: str
    route: str
    agent_model: str | None
    waiting_for: WaitingFor | None
    credential_refused: bool
    segments: int
    checkpoints: int
    steps: int
    stalled_since: float | None
    ended_at: float | None
    stopped_by: str | None
    agent_stopped: bool | None
    pending: list[PendingView]
    steering: list[SteerView]
    never_returned: list[str]
    next_actions: list[str]
    history_edits: dict[str, HistoryEdit]
    failure: FailureBlock | None
    # A summary has none.
    answer: NotRequired[str | None]


def status_of(turn: Turn, text: str | None) -> Status:
    return {
        "state": turn.state,
        "owner": turn.shown_owner,
        "route": turn.request.route,
        "agent_model": string_at(turn.agent_response, "model") or None,
        "waiting_for": turn.waiting_for,
        "credential_refused": turn.waiting_for == "credential" and turn.refused_credential is not None,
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
        "answer": text,
    }


def _with_the_agents(body: Json, agents: Json) -> Json:
    """The agent knows best what it used, but where it says nothing the request's value stands."""
    said = body | {key: value for key, value in agents.items() if value not in (None, "", [], {})}
    if not isinstance(said.get("tools"), list):
        said["tools"] = body.get("tools")
    if isinstance(body.get("metadata"), dict) and isinstance(said["metadata"], dict):
        said["metadata"] = body["metadata"] | said["metadata"]
    return said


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
