"""A short cut for a delta that differs from an earlier one only in its text, its number and its padding."""

import re

import orjson

from proxy.protocol.model.parts import Part
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json

_TEXT = re.compile(rb'"delta" ?: ?("(?:[^"\\]++|\\.)*+")')
_NUMBER = re.compile(rb'"sequence_number" ?: ?(?:0|[1-9][0-9]*+)')
_ANY_NUMBER = b'"sequence_number":0'
# OpenAI's models add it, so that the size of an event says nothing about its text.
_PADDING = re.compile(rb'"obfuscation" ?: ?"[0-9A-Za-z]*+"')
_ANY_PADDING = b'"obfuscation":""'


class Repeat:
    __slots__ = ("_head", "_numbered", "_opening", "_padded", "_pieces", "_tail", "_text", "part")

    def __init__(self, head: bytes, tail: bytes, shown: Json, part: Part) -> None:
        self.part = part
        self._pieces = part.pieces
        # Each includes one of the text's quotes, so what lies between parses as one string or not at all.
        self._head = head
        self._tail = tail
        self._text = slice(len(head) - 1, 1 - len(tail))
        self._numbered = "sequence_number" in shown
        self._padded = "obfuscation" in shown
        fixed = {key: value for key, value in shown.items() if key not in ("delta", "sequence_number", "obfuscation")}
        self._opening = jsonio.dumps(fixed)[:-1] + b',"delta":'

    def take(self, chunk: bytes, unless: re.Pattern[str] | None = None) -> tuple[list[bytes], bytes]:
        """Keep the texts of the first such deltas. Gives their JSON, less each closing brace, and the chunk's rest."""
        taken = []
        start = 0
        while (end := chunk.find(sse.FRAME_END, start) + 2) > 1:
            frame = chunk[start:end]
            if self._numbered:
                frame = _NUMBER.sub(_ANY_NUMBER, frame, 1)
            padding = b""
            if self._padded and (found := _PADDING.search(frame)):
                frame = frame.replace(found[0], _ANY_PADDING, 1)
                padding = b"," + found[0]
            if not (frame.startswith(self._head) and frame.endswith(self._tail)) or self._padded != bool(padding):
                break
            literal = frame[self._text]
            try:
                text = orjson.loads(literal)
            except ValueError:
                break
            if unless and unless.search(text):
                break
            self._pieces.append(text)
            taken.append(self._opening + (literal if literal.isascii() else jsonio.dumps(text)) + padding)
            start = end
        return taken, chunk[start:]


def repeat_of(name: bytes, payload: bytes, shown: Json, part: Part) -> Repeat | None:
    """`name` and `payload` are a delta as the agent sent it, and `shown` what clients got for it."""
    if part.holdback or b"\n" in payload or payload.count(b'"delta"') != 1:
        return None
    for key, pattern, anything in (("sequence_number", _NUMBER, _ANY_NUMBER), ("obfuscation", _PADDING, _ANY_PADDING)):
        if key in shown:
            if payload.count(b'"%b"' % key.encode()) != 1:
                return None
            payload = pattern.sub(anything, payload)
    found = _TEXT.search(payload)
    if not found:
        return None
    start, end = found.span(1)
    head = sse.frame(payload[: start + 1]).removesuffix(sse.FRAME_END)
    if name:
        head = b"event: %b\n%b" % (name, head)
    return Repeat(head, payload[end - 1 :] + sse.FRAME_END, shown, part)
