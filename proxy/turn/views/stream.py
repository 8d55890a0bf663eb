"""The log holds what happened. This decides what one reader is shown of it, from the turn's options."""

from proxy.protocol.wire import jsonio, sse
from proxy.turn.model.record import Request
from proxy.turn.views.events import Event, event_of


class View:
    """Made for each reader. The same log gives every reader the same events under the same numbers."""

    __slots__ = ("_after", "_options")

    def __init__(self, request: Request, after: int = -1) -> None:
        self._options = request.options
        self._after = after

    @property
    def changes_nothing(self) -> bool:
        """Whether the log's bytes are already the stream of a Responses client."""
        return self._options.notices

    @property
    def reads_after(self) -> int:
        """Where in the log to begin, to show what follows the reader's cursor."""
        return self._after

    def show(self, frames: bytes) -> list[Event]:
        with_notices = self._options.notices
        return [event_of(jsonio.loads(each), with_notices=with_notices) for each in sse.payloads_of(frames)]
