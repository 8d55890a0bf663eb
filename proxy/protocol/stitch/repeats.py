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

    def take(self, chunk: bytes, unless: re.Pattern[str] | None = None) -> bytes | None:
        """If the chunk is one such delta, keep its text and give its JSON for clients, less the closing brace."""
        if self._numbered:
            chunk = _NUMBER.sub(_ANY_NUMBER, chunk, 1)
        padding = b""
        if self._padded:
            if not (found := _PADDING.search(chunk)):
                return None
            chunk = chunk.replace(found[0], _ANY_PADDING, 1)
            padding = b"," + found[0]
        if not (chunk.startswith(self._head) and chunk.endswith(self._tail)):
            return None
        literal = chunk[self._text]
        try:
            text = orjson.loads(literal)
        except ValueError:
            return None
        if unless and unless.search(text):
            return None
        self._pieces.append(text)
        return self._opening + (literal if literal.isascii() else jsonio.dumps(text)) + padding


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
