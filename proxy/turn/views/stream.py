"""The log holds what happened. This decides what one reader is shown of it, from the turn's options."""

from collections.abc import Callable, Sequence
from itertools import chain

from proxy.protocol.model.events import MADE_UP_KEY
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request
from proxy.turn.views.bare import Bare
from proxy.turn.views.events import Event, event_of
from proxy.turn.views.hosting import Hosting
from proxy.turn.views.shown_items import AnswerOnly, Hiding, hides_approvals

# Gets each event in turn, which it may change, and gives those to show in its place. It may keep state, and must
# depend on nothing but the request and the events. The last event's Response comes shaped, by `response_of`.
Step = Callable[[Json], Sequence[Json]]


def _steps_of(request: Request) -> list[Step]:
    options = request.options
    steps: list[Step] = []
    if options.tool_items == "hosted":
        steps.append(Hosting(request))
    if options.answer_only:
        steps.append(AnswerOnly(request))
    elif hides_approvals(request) or not (options.tools_in_stream and options.failure_text):
        steps.append(Hiding(request))
    if options.events == "bare":
        steps.append(Bare())
    return steps


class View:
    """Made for each reader. The same log gives every reader the same events under the same numbers."""

    def __init__(self, request: Request, after: int = -1, since: int = 0) -> None:
        """`after` is a reader's cursor. `since` is a place in the log, before which nothing is shown."""
        self._steps = _steps_of(request)
        self._with_notices = request.options.notices
        self._after = after
        self._since = since
        # Whether the log's bytes, without their marks, are the stream of a Responses client.
        self.changes_nothing = self._with_notices and not self._steps
        # Where in the log to begin, to show what follows the reader's cursor. Steps need all that came before.
        self.reads_after = -1 if self._steps else max(after, since - 1)
        # The number of the last event in the log, and the one that the reader's next event gets.
        self.last_read = -1
        self.next_number = 0

    def show(self, frames: bytes) -> list[Event]:
        shown = []
        for payload in sse.payloads_of(frames):
            event = jsonio.loads(payload)
            read = event["sequence_number"]
            # Where the log's numbers jump, as after a takeover, these jump to the same place.
            number = self.next_number if read == self.last_read + 1 else read
            events: Sequence[Json] = (event,)
            for step in self._steps:
                events = step(events[0]) if len(events) == 1 else [*chain.from_iterable(map(step, events))]
            for each in events:
                each["sequence_number"] = number
                each.pop(MADE_UP_KEY, None)
                if number > self._after and read >= self._since:
                    shown.append(event_of(each, self._with_notices))
                number += 1
            self.last_read = read
            self.next_number = number
        return shown
