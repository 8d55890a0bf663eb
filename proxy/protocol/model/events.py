"""The events that the proxy writes itself. The log gives each its sequence number."""

from typing import Any

from proxy.protocol.model import parts
from proxy.protocol.model.items import string_at, type_of
from proxy.protocol.wire.jsonio import Json

CREATED = "response.created"
ITEM_ADDED = "response.output_item.added"
ITEM_DONE = "response.output_item.done"
ANNOTATION = "response.output_text.annotation.added"
ITEM_REVISED = "item_revised"
HAND_OFF = "hand_off"
TOOL_BEGAN = "response.mcp_call.in_progress"
TERMINAL_TYPES = ("response.completed", "response.incomplete", "response.failed")
# Marks an event that the agent left out, and that only completes the lifecycle of an item or a part.
MADE_UP_KEY = "made_up"
MADE_UP = {MADE_UP_KEY: True}


def notice(name: str, **fields: Any) -> Json:
    """The proxy's news, in the one event type that every client tolerates."""
    return {"type": "keepalive", "longtask": {"event": name, **fields}}


def carried(event: Any) -> Json:
    """An agent's event that clients would raise on, inside one that they skip."""
    trace = {"trace_id": event["trace_id"]} if isinstance(event, dict) and "trace_id" in event else {}
    return {"type": "keepalive", **trace, "agent_event": event}


def error_frame(code: str, message: str, longtask: Json) -> Json:
    """Flat and nested at once, because clients differ in where they look."""
    error = {"code": code, "message": message, "param": None}
    return {"type": "error", **error, "error": {"type": "server_error", **error}, "longtask": longtask}


def whole_item(index: int, item: Json) -> list[Json]:
    """An item that is told all at once. A message also gets deltas, for apps that show nothing else."""
    told: list[Json] = [{**MADE_UP, "type": ITEM_ADDED, "output_index": index, "item": parts.as_opened(item)}]
    for number, part in enumerate(item["content"] if type_of(item) == "message" else ()):
        told += _whole_part(part, {"item_id": item["id"], "output_index": index, "content_index": number})
    return [*told, {"type": ITEM_DONE, "output_index": index, "item": item}]


def _whole_part(part: Json, address: Json) -> list[Json]:
    kind = parts.kind_of(part)
    added = {**MADE_UP, "type": "response.content_part.added", **address}
    done = {**MADE_UP, "type": "response.content_part.done", **address, "part": part}
    if kind not in (parts.TEXT, parts.REFUSAL):
        return [added | {"part": part}, done]
    text = string_at(part, kind.text_key)
    return [
        added | {"part": kind.part("")},
        {"type": f"{kind.text_events}.delta", **address, "delta": text},
        {**MADE_UP, "type": f"{kind.text_events}.done", **address, kind.text_key: text},
        done,
    ]
