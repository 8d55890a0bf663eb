"""A stream with the agent's own events alone, as an endpoint on Databricks gives it."""

from collections.abc import Sequence

from proxy.protocol.model import events
from proxy.protocol.wire.jsonio import Json


class Bare:
    """A step of the view. It leaves out what the proxy made up, unless an item would then begin out of turn."""

    def __init__(self) -> None:
        # The `added` events of the items that the client has not heard of yet, by index.
        self._unheard: dict[int, Json] = {}

    def __call__(self, event: Json) -> Sequence[Json]:
        if events.MADE_UP_KEY in event:
            if event["type"] == events.ITEM_ADDED:
                self._unheard[event["output_index"]] = event
            return ()
        if not self._unheard or type(index := event.get("output_index")) is not int:
            return (event,)
        self._unheard.pop(index, None)
        return [*(self._unheard.pop(each) for each in list(self._unheard) if each < index), event]
