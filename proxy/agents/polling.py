"""What the kinds that can poll a run share: a Response as it now stands, on its way into the stream."""

from collections.abc import Iterator
from itertools import takewhile

from proxy.agents.interface import BrokenLogError, Listing
from proxy.protocol.model.items import is_item
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json

RUNNING = ("queued", "in_progress")
_ENDED = ("completed", "incomplete", "failed", "cancelled")


def frames_of(response: Json) -> Iterator[bytes | Listing]:
    status = response.get("status")
    if status in RUNNING:
        items = response["output"] if isinstance(response.get("output"), list) else []
        yield Listing(list(takewhile(_is_finished, filter(is_item, items))))
    elif status in _ENDED:
        # The terminal event lists every item itself.
        yield Listing([])
        yield sse.frame(jsonio.dumps({"type": f"response.{status}", "response": response}))
        yield sse.DONE
    else:
        raise BrokenLogError(f"the agent gave its run the unknown status {status!r:.100}")


def _is_finished(item: Json) -> bool:
    return item.get("status") in (None, "completed", "incomplete", "failed")
