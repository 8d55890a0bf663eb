"""Items: how to read them, the form that clients need, and the record kept of each."""

from dataclasses import dataclass
from typing import Any, Literal

from proxy.protocol.wire.jsonio import Json, as_text

CALL = "function_call"
RESULT = "function_call_output"
APPROVAL_REQUEST = "mcp_approval_request"
APPROVAL_RESPONSE = "mcp_approval_response"
# A client's own name for its message. The transcript keeps it, and the agent is not sent it.
CLIENT_ID = "client_message_id"

EntryKind = Literal[
    "input", "output", "steer", "answer", "continue", "recovery", "checkpoint", "failure", "revision", "rewording"
]


@dataclass(frozen=True, slots=True)
class Entry:
    """One item of a turn: as the transcript shows it, and as the agent is sent it. Either may be absent."""

    kind: EntryKind
    shown: Json | None
    sent: Json | None


def type_of(item: Json) -> str:
    kind = item.get("type")
    return kind if isinstance(kind, str) else "message" if "role" in item else ""


def is_item(value: Any) -> bool:
    return isinstance(value, dict) and bool(type_of(value))


def string_at(value: Json, key: str) -> str:
    found = value.get(key)
    return found if isinstance(found, str) else ""


def is_message(item: Json, role: str) -> bool:
    return type_of(item) == "message" and (item.get("role") or "assistant") == role


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(string_at(part, "text") for part in content if isinstance(part, dict))
    return string_at(message, "content")


def call_key(item: Json) -> str:
    """What ties a call or an approval to its result."""
    kind = type_of(item)
    if kind == APPROVAL_REQUEST or (kind == "local_shell_call_output" and "call_id" not in item):
        return string_at(item, "id")
    return string_at(item, "approval_request_id" if kind == APPROVAL_RESPONSE else "call_id")


def with_call_key(result: Json, key: str) -> Json:
    """The result, as one of the call `key`."""
    if call_key(result) == key:
        return result
    return result | {"call_id" if "call_id" in result or not call_key(result) else "id": key}


def approval_run_by(item: Json) -> str:
    """The Responses API reports an approved tool's result in an `mcp_call`, where the Supervisor sends an output."""
    return string_at(item, "approval_request_id") if item.get("type") == "mcp_call" else ""


def user_message(content: str | list[Json]) -> Json:
    """OpenAI lets a message leave out its type, and Open Responses does not."""
    return {"type": "message", "role": "user", "content": content}


def output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def call_result(call_id: str, output: str) -> Json:
    return {"type": RESULT, "call_id": call_id, "output": output}


def approval_response(request_id: str, approve: bool) -> Json:
    return {"type": APPROVAL_RESPONSE, "id": request_id, "approval_request_id": request_id, "approve": approve}


def for_clients(item: Json, ids: Json) -> Json:
    """A copy under the given ids, with every field that the Responses schema requires."""
    kind = type_of(item)
    shown = {**item, **ids}
    if kind in ("message", CALL, RESULT) and shown.get("status") not in ("completed", "incomplete"):
        shown["status"] = "completed"
    if kind == "message":
        role = shown.get("role") or "assistant"
        shown |= {"type": kind, "role": role, "content": _content(shown.get("content"), role)}
    elif kind == CALL:
        shown |= {"name": string_at(item, "name"), "arguments": as_text(_or(item.get("arguments"), "{}"))}
    elif kind == RESULT and not _is_part_list(item.get("output")):
        shown["output"] = as_text(_or(item.get("output"), ""))
    elif kind == "reasoning":
        shown = {key: value for key, value in shown.items() if value is not None}
        shown.setdefault("summary", [])
    return shown


def annotation_for_clients(annotation: Any) -> Any:
    if not isinstance(annotation, dict) or annotation.get("type") != "url_citation":
        return annotation
    defaults = {"start_index": 0, "end_index": 0, "title": "", "url": ""}
    return annotation | {key: _or(annotation.get(key), value) for key, value in defaults.items()}


def _content(content: Any, role: Any) -> list[Json]:
    parts = content if isinstance(content, list) and content else [content or ""]
    kind = "output_text" if role == "assistant" else "input_text"
    objects = (part if isinstance(part, dict) else {"text": as_text(part)} for part in parts)
    return [_part({"type": kind} | part if "text" in part else part) for part in objects]


def _part(part: Json) -> Json:
    if part.get("type") != "output_text":
        return part
    annotations = part.get("annotations")
    return {key: value for key, value in part.items() if value is not None} | {
        "text": string_at(part, "text"),
        "annotations": [annotation_for_clients(each) for each in annotations] if isinstance(annotations, list) else [],
    }


def _is_part_list(output: Any) -> bool:
    return isinstance(output, list) and all(isinstance(part, dict) and "type" in part for part in output)


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def without_spaces(text: str) -> str:
    """In slices, since a list of a long text's words takes ten times its room."""
    return "".join("".join(text[start : start + 2**16].split()) for start in range(0, len(text), 2**16))
