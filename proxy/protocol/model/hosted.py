"""A call and its result as one `mcp_call`, which is OpenAI's form for a tool that the server ran, and back again."""

import json
from collections.abc import Iterable

from proxy.protocol.model.calls import UNKNOWN_OUTCOME
from proxy.protocol.model.items import APPROVAL_REQUEST, CALL, RESULT, call_key, call_result, string_at, type_of
from proxy.protocol.wire.jsonio import Json, as_text

HOSTED = "mcp_call"
# Tells these from an `mcp_call` that the agent itself sent.
SERVER_LABEL = "longtask"


def is_hosted(item: Json) -> bool:
    return item.get("type") == HOSTED and item.get("server_label") == SERVER_LABEL


def of_call(call: Json) -> Json:
    return {
        "type": HOSTED,
        "id": call["id"],
        "call_id": call_key(call),
        "server_label": SERVER_LABEL,
        "name": string_at(call, "name"),
        "arguments": as_text(call.get("arguments") or ""),
        "output": None,
        "error": None,
        "status": "in_progress",
    }


def of_lone_result(result: Json, approval: Json | None) -> Json:
    """An approved tool has no call but the request for its approval. It is still to be given the result."""
    tool = {"name": "tool", "arguments": "{}"} | {key: approval.get(key) for key in ("name", "arguments") if approval}
    return of_call(result | tool) | ({"approval_request_id": call_key(result)} if approval else {})


def with_results(item: Json, results: Iterable[Json]) -> Json:
    output = "\n\n".join(dict.fromkeys(as_text(each["output"]) for each in results))
    return _with_json_arguments(item) | {"output": output, "error": None, "status": "completed"}


def without_result(item: Json, is_whole: bool) -> Json:
    error = UNKNOWN_OUTCOME if is_whole else "The agent broke off while it wrote this call, so the tool did not run."
    status = "failed" if is_whole else "incomplete"
    failure = {"type": "mcp_tool_execution_error", "content": error}
    return _with_json_arguments(item) | {"error": failure, "status": status}


def _with_json_arguments(item: Json) -> Json:
    """Pydantic AI raises on any others, so those become a JSON string."""
    try:
        json.loads(item["arguments"] or "{}")
    except (ValueError, RecursionError):
        return item | {"arguments": json.dumps(item["arguments"])}
    return item


def as_calls(items: Iterable[Json], earlier: Iterable[Json] = ()) -> list[Json]:
    """The items as the agent made them. `earlier` is the history that they follow."""
    asked = {call_key(item) for item in earlier if type_of(item) == APPROVAL_REQUEST}
    own: list[Json] = []
    for item in items:
        if type_of(item) == APPROVAL_REQUEST:
            asked.add(call_key(item))
        own += _as_call(item, asked) if is_hosted(item) else (item,)
    return own


def _as_call(item: Json, asked: set[str]) -> list[Json]:
    """Clients drop the fields that they do not know, and some drop the output."""
    approval = string_at(item, "approval_request_id")
    key = approval or call_key(item) or string_at(item, "id")
    ids = {"id": item["id"]} if item.get("id") else {}
    results = [] if item.get("output") is None else [call_result(key, item["output"])]
    if approval and approval in asked:
        return [result | ids for result in results]
    if item.get("status") == "incomplete":
        return []
    return [
        {"type": CALL, **ids, "call_id": key, "name": item.get("name"), "arguments": item.get("arguments")},
        *results,
    ]


def stands_for(item: Json, stored: Json, outputs: set[str]) -> bool:
    """Whether a replayed item is the stored one of its id. `outputs` are those of the stored results."""
    is_same_tool = type_of(stored) == RESULT or (type_of(stored) == CALL and stored.get("name") == item.get("name"))
    return is_same_tool and (not item.get("output") or as_text(item["output"]) in outputs)
