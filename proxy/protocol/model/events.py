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


def whole_item(index: int, item: Json, full: bool) -> list[Json]:
    """An item of the proxy's own. A message also gets a delta, for apps that show nothing else."""
    inner: list[Json] = []
    if type_of(item) == "message":
        address = {"item_id": item["id"], "output_index": index, "content_index": 0}
        inner = [{"type": "response.output_text.delta", **address, "delta": text_of(item)}]
        if full:
            inner = [
                {"type": "response.content_part.added", **address, "part": parts.TEXT.part("")},
                *inner,
                {"type": "response.output_text.done", **address, "text": text_of(item)},
                {"type": "response.content_part.done", **address, "part": item["content"][0]},
            ]
    added = [{"type": ITEM_ADDED, "output_index": index, "item": parts.as_opened(item)}] if full else []
    return [*added, *inner, {"type": ITEM_DONE, "output_index": index, "item": item}]
