"""The events that the proxy writes itself. The log gives each its sequence number."""

from typing import Any

from proxy.protocol.model import parts
from proxy.protocol.model.items import text_of, type_of
from proxy.protocol.wire.jsonio import Json

CREATED = "response.created"
ITEM_ADDED = "response.output_item.added"
ITEM_DONE = "response.output_item.done"
ANNOTATION = "response.output_text.annotation.added"
ITEM_REVISED = "item_revised"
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
    """An item of the proxy's own. A message also gets a delta, for apps that show nothing else."""
    told: list[Json] = [{**MADE_UP, "type": ITEM_ADDED, "output_index": index, "item": parts.as_opened(item)}]
    if type_of(item) == "message":
        address = {"item_id": item["id"], "output_index": index, "content_index": 0}
        told += [
            {**MADE_UP, "type": "response.content_part.added", **address, "part": parts.TEXT.part("")},
            {"type": "response.output_text.delta", **address, "delta": text_of(item)},
            {**MADE_UP, "type": "response.output_text.done", **address, "text": text_of(item)},
            {**MADE_UP, "type": "response.content_part.done", **address, "part": item["content"][0]},
        ]
    return [*told, {"type": ITEM_DONE, "output_index": index, "item": item}]
