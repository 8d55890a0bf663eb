"""A turn's events as a socket's frames. Where the agent reads a steer, one response ends and its successor begins."""

from collections.abc import Sequence

from proxy.fronts.socket.server_events import frame_of, on_lane, text_frame
from proxy.fronts.socket.steers import Submission, required_input_of
from proxy.protocol.model import events
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import string_at
from proxy.protocol.model.successors import successor_id
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Turn
from proxy.turn.views.encoding import Encodes, More, before_the_text
from proxy.turn.views.events import Delta, Ended, Event, Notice, Revised
from proxy.turn.views.response import error_in, response_of

_NOT_READ = "The agent did not read this steer. Send it as a new message."


class LaneEncoder(Encodes):
    """Owns what one lane is told of one turn. Events keep their cursors, so that HTTP can resume after any."""

    def __init__(self, turn: Turn, stream_id: str | None, needs_failed: bool = False) -> None:
        """With `needs_failed`, the client would take `response.incomplete` for an answer, or ask again after it."""
        self._turn = turn
        self._needs_failed = needs_failed
        self._stream_id = stream_id
        self._out: list[bytes] = []
        self._cursor = 0
        self._cursor_at_beat = -1
        # The open response: how many came before it, where its items begin, and those that are finished.
        self._splits = 0
        self._first_index = 0
        self._items: dict[int, Json] = {}
        self._earlier_ids: set[str] = set()
        # This socket's steers, by the id of the turn's steer that holds them, and those that the turn handed back.
        self._unread: dict[str, list[Submission]] = {}
        self._returned: list[Submission] = []
        # After the turn's end, the steers that wait for the client's next request.
        self.waiting: list[Submission] = []

    def encode(self, events: Sequence[Event]) -> bytes:
        for event in events:
            self._cursor = event.cursor
            if isinstance(event, Ended):
                self._end(event.data)
            # The SDKs take an error for a response's end, and would then take the terminal event for the next one's.
            elif event.data["type"] != "error":
                self._take(event)
        out = b"".join(self._out)
        self._out.clear()
        return out

    def more_like(self, delta: Delta) -> More:
        head = before_the_text(on_lane(self._as_successors(delta.data), self._stream_id))

        def more(text: bytes, padding: bytes, cursor: int) -> bytes:
            self._cursor = cursor
            return text_frame(b'%b%b%b,"sequence_number":%d}' % (head, text, padding, cursor))

        return more

    def accept(self, submission: Submission, steer_id: str) -> bytes:
        self._unread.setdefault(steer_id, []).append(submission)
        return self.frame_of(submission.accepted())

    def beat(self) -> bytes:
        """Clients time out on silence between events, and a ping does not count."""
        is_silent = self._cursor == self._cursor_at_beat
        self._cursor_at_beat = self._cursor
        return self.frame_of({"type": "keepalive"}) if is_silent and self._turn.request.options.notices else b""

    def frame_of(self, event: Json) -> bytes:
        """An event that is not in the log repeats the number of the last one that is."""
        return frame_of(event | {"sequence_number": self._cursor}, self._stream_id)

    def _take(self, event: Event) -> None:
        if self._returned and _goes_on(event):
            self._hand_back("successor_creation_failed")
        if isinstance(event, Notice):
            self._take_news(event)
        elif event.data["type"] == events.ITEM_DONE:
            self._items[event.index] = event.data["item"]
        if event.is_shown:
            self._out.append(frame_of(self._as_successors(event.data), self._stream_id))
            if event.data["type"] == events.CREATED:
                self._add_in_progress(event.data["response"])

    def _take_news(self, notice: Notice) -> None:
        match notice.name:
            case "steer_read" if self._unread.pop(notice.news["id"], None):
                self._split()
            case "steer_returned":
                # Only what follows tells whether the turn ends by asking, in which case the steer is kept.
                self._returned += self._unread.pop(notice.news["id"], ())
            case "steer_withdrawn":
                for each in self._unread.pop(notice.news["id"], ()):
                    self._add(each.failed("steer_withdrawn", "The steer was withdrawn."))
        if isinstance(notice, Revised) and notice.index in self._items:
            self._items[notice.index] = notice.item

    def _split(self) -> None:
        turn = self._turn
        items = [self._items[index] for index in sorted(self._items)]
        steered = {"status": "incomplete", "incomplete_details": {"reason": "steered"}}
        self._add({"type": "response.incomplete", "response": response_of(turn, items) | self._ids() | steered})
        self._earlier_ids.update(item["id"] for item in items)
        self._first_index = max(self._items, default=self._first_index - 1) + 1
        self._splits = self._splits + 1
        self._items = {}
        successor = response_of(turn, []) | self._ids()
        self._add({"type": events.CREATED, "response": successor})
        self._add_in_progress(successor)

    def _add_in_progress(self, response: Json) -> None:
        if response["status"] == "in_progress":
            self._add({"type": "response.in_progress", "response": response})

    def _end(self, event: Json) -> None:
        response = event["response"]
        if self._needs_failed and (failure := error_in(response)):
            response = response | {"error": {"code": failure["code"], "message": failure["message"]}}
            event = event | {"type": "response.failed"}
        output = [item for item in response["output"] if item["id"] not in self._earlier_ids]
        self._add(event | {"response": response | self._ids() | {"output": output}})
        # A turn that ends during a store outage may not have told of every steer.
        self._returned += [each for unread in self._unread.values() for each in unread]
        self._unread.clear()
        if self._returned and (required := required_input_of(self._turn.request, response)):
            self.waiting += self._returned
            self._returned = []
            for each in self.waiting:
                self._add(each.pending(required))
        self._hand_back("response_already_completed" if response["status"] == "completed" else "response_not_active")

    def _hand_back(self, code: str) -> None:
        while self._returned:
            self._add(self._returned.pop(0).failed(code, _NOT_READ))

    def _as_successors(self, event: Json) -> Json:
        if not self._splits:
            return event
        changed: Json = {
            key: self._id(self._splits) for key in ("id", "response_id") if event.get(key) == self._turn.id
        }
        if type(event.get("output_index")) is int:
            changed["output_index"] = event["output_index"] - self._first_index
        if event["type"] == "keepalive" and "output_index" in (news := event.get("longtask", {})):
            changed["longtask"] = news | {"output_index": news["output_index"] - self._first_index}
        return event | changed

    def _ids(self) -> Json:
        number = self._splits
        return {"id": self._id(number), "previous_response_id": self._id(number - 1)} if number else {}

    def _id(self, number: int) -> str:
        return successor_id(self._turn.id, number) if number else self._turn.id

    def _add(self, event: Json) -> None:
        self._out.append(self.frame_of(event))


def _goes_on(event: Event) -> bool:
    """Whether it shows that the turn is not ending. Calls and the proxy's own messages may be told as it ends."""
    if isinstance(event, Notice):
        return event.name != "steer_returned"
    return isinstance(event, Delta) and not string_at(event.data, "item_id").startswith(OWN_PREFIX)
