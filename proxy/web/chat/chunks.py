"""A turn's events as the chunks of a Chat stream."""

import re
from dataclasses import dataclass, field

from proxy.protocol.delta_heads import NO_HEAD, head_of
from proxy.protocol.model import events, parts
from proxy.protocol.model.chat_content import BLANK_LINE, links_of, words_of
from proxy.protocol.model.items import is_message, type_of
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request
from proxy.turn.rules import approvals
from proxy.web.chat import completion

_ONLY_TEXT = re.compile(rb'"((?:[^"\\]++|\\.)*+)","sequence_number":[0-9]++\}\n\n').fullmatch
_CONTENT_CHUNK = b'%b,"choices":[{"index":0,"delta":{"content":"%b"},"finish_reason":null}]}\n\n'


@dataclass(slots=True)
class _Message:
    # Its deltas so far, less white space at the start, as the inside of a JSON string.
    escaped: bytearray = field(default_factory=bytearray)
    finished: Json | None = None


class Chunks:
    """Owns one reader's `content`. That is a single text, so a message waits until those before it are finished."""

    __slots__ = (
        "_has_content",
        "_head",
        "_messages",
        "_opening",
        "_out",
        "_request",
        "_streamed",
        "_tools",
        "_with_usage",
    )

    def __init__(self, request: Request, with_usage: bool) -> None:
        self._request = request
        self._with_usage = with_usage
        self._tools = approvals.client_tools(request)
        # By `output_index`. Only the first is being streamed.
        self._messages: dict[int, _Message] = {}
        self._has_content = False
        self._opening = b""
        self._out: list[bytes] = []
        # How the next delta of the first message is likely to begin, and that message's text.
        self._head = NO_HEAD
        self._streamed = bytearray()

    def translate(self, frames: bytes) -> bytes:
        if frames.startswith(self._head) and (found := _ONLY_TEXT(frames, len(self._head))):
            self._streamed += found[1]
            return _CONTENT_CHUNK % (self._opening, found[1])
        for payload in sse.payloads_of(frames):
            self._head = NO_HEAD
            self._take(jsonio.loads(payload), payload)
        out = self._out
        self._out = []
        return b"".join(out)

    def _take(self, event: Json, payload: bytes) -> None:
        kind = event["type"]
        if part := parts.BY_DELTA_TYPE.get(kind):
            if part.item_type == "message":
                self._take_delta(event, payload)
        elif kind == events.ITEM_ADDED and is_message(event["item"], "assistant"):
            self._messages[event["output_index"]] = _Message()
        elif kind == events.ITEM_DONE:
            self._take_item(event["output_index"], event["item"])
        elif kind == events.CREATED:
            envelope = completion.envelope_of(event["response"], "chat.completion.chunk")
            self._opening = b"data: " + jsonio.dumps(envelope)[:-1]
            self._add({"role": "assistant", "content": ""})
        elif kind in events.TERMINAL_TYPES:
            self._end(event["response"])
        elif kind == "keepalive" and event.get("longtask", {}).get("waiting_for") == "answers":
            self._add({"reasoning_content": "Waiting for an approval or an answer\n\n"})

    def _take_delta(self, event: Json, payload: bytes) -> None:
        message = self._messages.setdefault(event["output_index"], _Message())
        text = event["delta"] if message.escaped else event["delta"].lstrip()
        if not text:
            return
        escaped = jsonio.dumps(text)[1:-1]
        if message is next(iter(self._messages.values())):
            self._add_text(escaped, opens_paragraph=not message.escaped)
            self._head = head_of(sse.frame(payload), event)
            self._streamed = message.escaped
        message.escaped += escaped

    def _take_item(self, index: int, item: Json) -> None:
        if type_of(item) == "message":
            self._messages.setdefault(index, _Message()).finished = item
        elif line := completion.step_line(self._tools, item):
            self._add({"reasoning_content": line})
        is_streamed = True
        for position, message in list(self._messages.items()):
            if message.escaped and not is_streamed:
                self._add_text(bytes(message.escaped), opens_paragraph=True)
            if message.finished is None:
                break
            if is_message(message.finished, "assistant"):
                self._finish(message.finished, jsonio.loads(b'"%b"' % bytes(message.escaped)))
            del self._messages[position]
            is_streamed = False

    def _finish(self, item: Json, streamed: str) -> None:
        words = words_of(item)
        if streamed and words.startswith(streamed):
            self._add_text(jsonio.dumps(words[len(streamed) :])[1:-1], opens_paragraph=False)
        elif words.rstrip() != streamed.rstrip():
            # The finished text wins, as when a guardrail replaced it, but a chunk cannot be taken back.
            self._add_text(jsonio.dumps(words)[1:-1], opens_paragraph=True)
        self._add_text(jsonio.dumps(links_of(item))[1:-1], opens_paragraph=True)

    def _end(self, response: Json) -> None:
        if failure := completion.failure_of(response):
            error = completion.error_of(failure["code"], failure["message"], response["id"], failure)
            self._out.append(sse.frame(jsonio.dumps(error)))
            return
        calls = completion.tool_calls_of(self._request, response)
        for index, call in enumerate(calls):
            self._add({"tool_calls": [{"index": index, **call}]})
        choice = {"index": 0, "delta": {}, "finish_reason": completion.finish_reason_of(response, calls)}
        self._add_chunk({"choices": [choice], "longtask": response["longtask"]} | completion.side_outputs_of(response))
        if self._with_usage:
            self._add_chunk({"choices": [], "usage": completion.usage_of(response)})

    def _add_text(self, escaped: bytes, opens_paragraph: bool) -> None:
        if escaped:
            gap = jsonio.dumps(BLANK_LINE)[1:-1] if opens_paragraph and self._has_content else b""
            self._out.append(_CONTENT_CHUNK % (self._opening, gap + escaped))
            self._has_content = True

    def _add(self, delta: Json) -> None:
        self._add_chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    def _add_chunk(self, fields: Json) -> None:
        self._out.append(b"%b,%b\n\n" % (self._opening, jsonio.dumps(fields)[1:]))
