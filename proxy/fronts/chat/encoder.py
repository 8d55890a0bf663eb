"""A turn as a Chat client reads it: as chunks, or as one completion at its end."""

from collections.abc import Iterable, Iterator, Sequence

from proxy.fronts.chat import completion
from proxy.fronts.interface import Encoder
from proxy.protocol.model.chat_content import BLANK_LINE, refusal_of
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import client_tools
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views.encoding import More
from proxy.turn.views.events import Began, Delta, Ended, Event, Text, ToolBegan, ToolEnded, Waiting
from proxy.turn.views.prose import Prose
from proxy.turn.views.response import error_in, with_failure_alone

_CONTENT_CHUNK = b'%b,"choices":[{"index":0,"delta":{"content":%b},"finish_reason":null}]}\n\n'


class ChatEncoder(Encoder):
    def __init__(self, turn: Turn, with_usage: bool) -> None:
        super().__init__(turn)
        self._with_usage = with_usage
        self._prose = Prose()
        self._gap = ""
        # The fields that every chunk begins with.
        self._opening = b""

    def encode(self, events: Sequence[Event]) -> bytes:
        chunks = []
        for event in events:
            for text, opens_paragraph in self._prose.add(event):
                content = self._gap + text if opens_paragraph else text
                chunks.append(_CONTENT_CHUNK % (self._opening, jsonio.dumps(content)))
                self._gap = BLANK_LINE
            if not isinstance(event, Text):
                chunks += self._beside_the_text(event)
        return b"".join(chunks)

    def more_like(self, delta: Delta) -> More | None:
        if not (deltas := self._prose.deltas_after(delta)):
            return None

        def more(text: bytes, padding: bytes, cursor: int) -> bytes:
            deltas.append(text)
            return _CONTENT_CHUNK % (self._opening, text)

        return more

    def interruption(self, error: RequestError) -> bytes:
        return sse.frame(self._error(error.code, error.message))

    def result(self, response: Json) -> Json:
        return completion.completion_of(self.turn.request, response)

    def late_failure(self, response: Json) -> tuple[Iterable[bytes], bool]:
        failure = response["longtask"]["failure"]
        whole = self.result(with_failure_alone(response))
        (choice,) = whole["choices"]
        # Each of OpenAI's own reasons would name a wrong cause, or say that this is the answer.
        choice["finish_reason"] = "error"
        # Clients that ignore `error` know by this that there is nothing to parse, return or ask for again.
        choice["message"]["refusal"] = failure["message"]
        return [jsonio.dumps(whole | {"error": _error_of(failure["code"], failure["message"])})], False

    def _beside_the_text(self, event: Event) -> Iterator[bytes]:
        match event:
            case Began():
                envelope = completion.envelope_of(event.response, "chat.completion.chunk")
                self._opening = b"data: " + jsonio.dumps(envelope)[:-1]
                yield self._delta({"role": "assistant", "content": ""})
            case ToolBegan() | ToolEnded() if event.is_first_word:
                if line := completion.step_line(client_tools(self.turn.request), event.item):
                    yield self._delta({"reasoning_content": line})
            case Waiting() if event.news["waiting_for"] == "answers":
                yield self._delta({"reasoning_content": "Waiting for an approval or an answer\n\n"})
            case Ended():
                yield from self._end(event.response)

    def _end(self, response: Json) -> Iterator[bytes]:
        if failure := error_in(response):
            yield sse.frame(self._error(failure["code"], failure["message"], failure))
            return
        if refusal := refusal_of(response["output"]):
            yield self._delta({"refusal": refusal})
        calls = completion.tool_calls_of(self.turn.request, response)
        for index, call in enumerate(calls):
            yield self._delta({"tool_calls": [{"index": index, **call}]})
        choice = {"index": 0, "delta": {}, "finish_reason": completion.finish_reason_of(response, calls)}
        yield self._chunk({"choices": [choice], **completion.extras_of(response)})
        if self._with_usage:
            yield self._chunk({"choices": [], "usage": completion.usage_of(response)})

    def _delta(self, delta: Json) -> bytes:
        return self._chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    def _chunk(self, fields: Json) -> bytes:
        return b"%b,%b\n\n" % (self._opening, jsonio.dumps(fields)[1:])

    def _error(self, code: str, message: str, failure: Json | None = None) -> bytes:
        longtask = {"response_id": self.turn.id, "failure": failure}
        return jsonio.dumps({"error": _error_of(code, message), "longtask": longtask})


def _error_of(code: str, message: str) -> Json:
    return {"type": "server_error", "code": code, "message": message, "param": None}
