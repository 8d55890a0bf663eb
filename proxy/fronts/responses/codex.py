"""A turn as Codex reads it. Read as any other stream, it would make Codex start the task again."""

from collections.abc import Mapping, Sequence

from proxy.fronts.responses.encoder import ResponsesEncoder
from proxy.protocol.wire import jsonio, sse
from proxy.turn.views.events import Ended, Event

_KEEPALIVE = sse.frame(b'{"type":"keepalive"}')
# Codex repeats a request that ended in any way but a few. With this code it shows the message and stops.
_NOT_REPEATED = "invalid_prompt"


def is_codex(headers: Mapping[str, str]) -> bool:
    return headers.get("originator", "").lower().startswith("codex")


class CodexEncoder(ResponsesEncoder):
    copies_log = False

    def heartbeat(self) -> bytes:
        """It gives up after five minutes without an event, and a bare newline is none."""
        return _KEEPALIVE

    def encode(self, events: Sequence[Event]) -> bytes:
        last = events[-1] if events else None
        if not (isinstance(last, Ended) and (failure := last.response["longtask"]["failure"])):
            return super().encode(events)
        error = {"code": _NOT_REPEATED, "message": f"{failure['message']} ({failure['code']})"}
        failed = last.data | {"type": "response.failed", "response": last.response | {"error": error}}
        return super().encode(events[:-1]) + sse.frame(jsonio.dumps(failed))
