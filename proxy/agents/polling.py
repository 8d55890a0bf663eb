"""What the kinds that can poll a run share: a Response as it now stands, on its way into the stream."""

from collections.abc import Iterator
from itertools import takewhile

from proxy.agents.interface import BrokenLogError, Listing
from proxy.protocol.model.items import is_item, type_of
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json

RUNNING = ("queued", "in_progress")
_ENDED = ("completed", "incomplete", "failed", "cancelled")


def frames_of(response: Json) -> Iterator[bytes | Listing]:
    status = response.get("status")
    if status in RUNNING:
        items = response["output"] if isinstance(response.get("output"), list) else []
        yield Listing(_finished(list(filter(is_item, items))))
    elif status in _ENDED:
        # The terminal event lists every item itself.
        yield Listing([])
        yield sse.frame(jsonio.dumps({"type": f"response.{status}", "response": response}))
        yield sse.DONE
    else:
        raise BrokenLogError(f"the agent gave its run the unknown status {status!r:.100}")


def _finished(items: list[Json]) -> list[Json]:
    """Words with no status may still grow, until something follows them."""
    if items and type_of(items[-1]) in ("message", "reasoning") and not items[-1].get("status"):
        items = items[:-1]
    return list(takewhile(lambda item: item.get("status") in (None, "completed", "incomplete", "failed"), items))
