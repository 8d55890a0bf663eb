"""From the log's frames to one client's bytes. Most frames are one more delta of the last one's part."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.views.events import Delta, Event
from proxy.turn.views.stream import View

# Encodes a delta from its text as a JSON string, its padding as a JSON field or nothing, and its cursor.
More = Callable[[bytes, bytes, int], bytes]

_DELTA_KEY = b'"delta":'
_AFTER_THE_KEY = re.compile(rb'("(?:[^"\\]++|\\.)++")((?:,"obfuscation": ?"\w*+")?),"sequence_number":(\d++)\}\n\n')


class Encodes(ABC):
    # Its bytes would be those of the log, so it may be spared the work.
    copies_log = False

    @abstractmethod
    def encode(self, events: Sequence[Event]) -> bytes: ...

    def more_like(self, delta: Delta) -> More | None:
        """A quicker way to encode what differs from this last event only in its text, until `encode` is called."""
        return None


def before_the_text(delta: Json) -> bytes:
    """The JSON that all deltas like this one begin with."""
    return jsonio.dumps(delta).partition(_DELTA_KEY)[0] + _DELTA_KEY


def encoding(view: View, encoder: Encodes) -> Callable[[bytes], bytes]:
    return unmarked if encoder.copies_log and view.changes_nothing else _Encoding(view, encoder).encode


def unmarked(frames: bytes) -> bytes:
    """The mark is always an event's first key, and no JSON string can hold these bytes."""
    return frames.replace(b'data: {"made_up":true,', b"data: {")


class _Encoding:
    """A step of the view that lets a delta through as it comes does the same with the next, so that skips the view."""

    __slots__ = ("_encoder", "_head", "_more", "_view")

    def __init__(self, view: View, encoder: Encodes) -> None:
        self._view = view
        self._encoder = encoder
        self._more: More | None = None
        self._head = b""

    def encode(self, frames: bytes) -> bytes:
        view = self._view
        pieces = []
        start = 0
        while self._more and frames.startswith(self._head, start):
            found = _AFTER_THE_KEY.match(frames, start + len(self._head))
            if found is None or int(found[3]) != view.last_read + 1:
                break
            pieces.append(self._more(found[1], found[2], view.next_number))
            view.last_read += 1
            view.next_number += 1
            start = found.end()
        if start < len(frames):
            pieces.append(self._encode_each(frames[start:]))
        return b"".join(pieces)

    def _encode_each(self, frames: bytes) -> bytes:
        last_at = frames.rfind(b"\n", 0, -len(sse.FRAME_END)) + 1
        earlier = self._view.show(frames[:last_at])
        last = self._view.show(frames[last_at:])
        data = self._encoder.encode(earlier + last)
        self._more = None
        if len(last) == 1 and isinstance(last[0], Delta) and frames.count(_DELTA_KEY, last_at) == 1:
            self._head = frames[last_at : frames.index(_DELTA_KEY, last_at) + len(_DELTA_KEY)]
            if _AFTER_THE_KEY.match(frames, last_at + len(self._head)):
                self._more = self._encoder.more_like(last[0])
        return data
