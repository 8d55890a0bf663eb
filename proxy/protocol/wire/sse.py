"""Server-sent events, in and out."""

import io
from collections.abc import Iterable, Iterator

MAX_EVENT_BYTES = 32 * 2**20
DONE_PAYLOAD = b"[DONE]"
DONE = b"data: [DONE]\n\n"
HEARTBEAT = b"\n"
FRAME_END = b"\n\n"


class EventTooLargeError(Exception):
    def __init__(self, events_before: list[tuple[bytes, bytes]]) -> None:
        self.events_before = events_before


class Parser:
    """Turns bytes, however they are cut, into events, in linear time."""

    __slots__ = ("_after_cr", "_data", "_line", "_name", "_size")

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._name = b""

    @property
    def mid_event(self) -> bool:
        return bool(self._line or self._data)

    @property
    def at_rest(self) -> bool:
        return not (self.mid_event or self._name or self._after_cr)

    def feed(self, chunk: bytes) -> list[bytes]:
        return [payload for _, payload in self.events(chunk) if payload]

    def events(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name, if it has one, and the data of each event. Only an error may have no data."""
        if (
            chunk.find(b"\n") == len(chunk) - 2
            and chunk.startswith(b"data: {")
            and chunk.endswith(FRAME_END)
            and not (self._line or self._data or self._name or b"\r" in chunk)
            and len(chunk) < MAX_EVENT_BYTES
        ):  # a paced stream delivers one whole event a read
            self._after_cr = False
            return [(b"", chunk[6:-2])]
        if not chunk:
            return []
        lines = chunk.splitlines(keepends=True)
        if self._after_cr and lines[0] == b"\n":
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        found: list[tuple[bytes, bytes]] = []
        for line in lines:
            if self._size + len(self._line) + len(line) > MAX_EVENT_BYTES:
                # The events before it count, however the bytes were cut.
                raise EventTooLargeError(found)
            if not line.endswith((b"\n", b"\r")):
                self._line += line
            elif self._line:
                self._line += line
                self._end_line(bytes(self._line), found)
                self._line.clear()
            else:
                self._end_line(line, found)
        return found

    def _end_line(self, line: bytes, found: list[tuple[bytes, bytes]]) -> None:
        line = line.rstrip(b"\r\n")
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if name == b"data":
            self._data.append(value)
            self._size += len(line)
        elif name == b"event":
            self._name = value.strip()
        elif not line:
            payload = b"\n".join(self._data).strip()
            if self._name == b"error" or (payload and self._name != b"ping"):
                found.append((self._name, payload))
            self._data = []
            self._size = 0
            self._name = b""


def frame(payload: bytes) -> bytes:
    return b"data: %b\n\n" % payload


def frame_of_slices(slices: Iterable[bytes]) -> bytes:
    """As `frame`, without ever holding the payload twice."""
    whole = io.BytesIO()
    whole.write(b"data: ")
    for each in slices:
        whole.write(each)
    whole.write(FRAME_END)
    return whole.getvalue()


def payloads_of(frames: bytes) -> list[bytes]:
    """The inverse of `frame`, for a run of frames that the proxy wrote."""
    return frames[6:-2].split(b"\n\ndata: ") if frames else []


def in_slices(frames: bytes, size: int) -> Iterator[bytes]:
    """Runs of frames that the proxy wrote, each up to `size` bytes or else one frame."""
    start = 0
    while start < len(frames):
        last = frames.rfind(FRAME_END, start, start + size)
        end = (frames.index(FRAME_END, start) if last < 0 else last) + len(FRAME_END)
        yield frames[start:end]
        start = end


def skip_frames(frames: bytes, count: int) -> bytes:
    return frames.split(FRAME_END, count)[-1] if count > 0 else frames
