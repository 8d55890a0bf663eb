"""The events that only a socket has, and how any event becomes a frame."""

import contextlib
import struct

from proxy.fronts.errors import error_body
from proxy.protocol.model import dialect
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.upstream.replies import Refusal

PING = b"\x89\x00"
_SHORT = [bytes((0x81, size)) for size in range(126)]
_MEDIUM = struct.Struct("!BBH").pack
_LONG = struct.Struct("!BBQ").pack


def text_frame(payload: bytes) -> bytes:
    """aiohttp writes frames only from a coroutine, and a turn's driver must be able to write without waiting."""
    size = len(payload)
    if size < 126:
        return _SHORT[size] + payload
    return (_MEDIUM(0x81, 126, size) if size < 2**16 else _LONG(0x81, 127, size)) + payload


def frame_of(event: Json, stream_id: str | None) -> bytes:
    return text_frame(jsonio.dumps(on_lane(event, stream_id)))


def on_lane(event: Json, stream_id: str | None) -> Json:
    if "stream_id" in event:
        # An agent's own would send the event to another lane.
        event = {key: value for key, value in event.items() if key != "stream_id"}
    return {"stream_id": stream_id, **event} if stream_id else event


def error_event(error: RequestError) -> Json:
    return _error(error.status, error.code, error.message, error.param, error.retry_after)


def refusal_event(refusal: Refusal) -> Json:
    """The agent's own status and code, as a POST would have got them."""
    code = ""
    with contextlib.suppress(ValueError):
        if isinstance(said := jsonio.loads(refusal.body), dict) and (error := dialect.error_in(said)):
            code = error.code
    status = refusal.status if refusal.status >= 400 else 502
    return _error(status, code or "agent_request_rejected", refusal.detail, None, refusal.retry_after)


def _error(status: int, code: str, message: str, param: str | None, retry_after: float | None) -> Json:
    error: Json = dict(error_body(status, code, message, param)["error"])
    if retry_after:
        error["headers"] = {"retry-after": f"{retry_after:g}"}
    return {"type": "error", "status": status, "error": error}
