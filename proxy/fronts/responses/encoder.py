"""A turn as a Responses client reads it."""

from collections.abc import Iterable, Sequence

from proxy.fronts.interface import Encoder
from proxy.protocol.model.events import error_frame
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.turn.views.encoding import More, before_the_text
from proxy.turn.views.events import Delta, Event
from proxy.turn.views.response import with_failure_alone


class ResponsesEncoder(Encoder):
    copies_log = True

    def encode(self, events: Sequence[Event]) -> bytes:
        return b"".join([sse.frame(jsonio.dumps(event.data)) for event in events if event.is_shown])

    def more_like(self, delta: Delta) -> More:
        head = before_the_text(delta.data)
        return lambda text, padding, cursor: b'data: %b%b%b,"sequence_number":%d}\n\n' % (head, text, padding, cursor)

    def interruption(self, error: RequestError) -> bytes:
        return sse.frame(jsonio.dumps(error_frame(error.code, error.message, {"response_id": self.turn.id})))


class InvocationsEncoder(ResponsesEncoder):
    def late_failure(self, response: Json) -> tuple[Iterable[bytes], bool]:
        # mlflow's predict() returns any 200 body as a result, and raises only on one that breaks off.
        return jsonio.dumps_in_slices(with_failure_alone(response)), True
