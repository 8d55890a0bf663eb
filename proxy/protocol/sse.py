"""Server-sent events, in and out."""

MAX_EVENT_BYTES = 32 * 2**20
DONE_PAYLOAD = b"[DONE]"
DONE = b"data: [DONE]\n\n"
HEARTBEAT = b"\n"
FRAME_END = b"\n\n"


class EventTooLargeError(Exception):
    pass


class Parser:
    """Turns bytes, however they are cut, into the `data` of each event, in linear time."""

    __slots__ = ("_after_cr", "_data", "_is_ping", "_line", "_size")

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._is_ping = False

    @property
    def mid_event(self) -> bool:
        return bool(self._line or self._data)

    @property
    def at_rest(self) -> bool:
        return not (self.mid_event or self._is_ping or self._after_cr)

    def feed(self, chunk: bytes) -> list[bytes]:
        if (
            chunk.find(b"\n") == len(chunk) - 2
            and chunk.startswith(b"data: {")
            and chunk.endswith(FRAME_END)
            and not (self._line or self._data or self._is_ping or b"\r" in chunk)
            and len(chunk) < MAX_EVENT_BYTES
        ):  # a paced stream delivers one whole event a read
            self._after_cr = False
            return [chunk[6:-2]]
        if not chunk:
            return []
        lines = chunk.splitlines(keepends=True)
        if self._after_cr and lines[0] == b"\n":
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        payloads: list[bytes] = []
        for line in lines:
            self._line += line
            if self._size + len(self._line) > MAX_EVENT_BYTES:
                raise EventTooLargeError
            if line.endswith((b"\n", b"\r")):
                self._end_line(payloads)
        return payloads

    def _end_line(self, payloads: list[bytes]) -> None:
        line = bytes(self._line).rstrip(b"\r\n")
        self._line.clear()
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if name == b"data":
            self._data.append(value)
            self._size += len(line)
        elif name == b"event":
            self._is_ping = value.strip() == b"ping"
        elif not line:
            payload = b"\n".join(self._data).strip()
            if payload and not self._is_ping:
                payloads.append(payload)
            self._data, self._size, self._is_ping = [], 0, False


def frame(payload: bytes) -> bytes:
    return b"data: %b\n\n" % payload


def payloads_of(frames: bytes) -> list[bytes]:
    """The inverse of `frame`, for a run of frames that the proxy wrote."""
    return [each[6:] for each in frames.split(FRAME_END)[:-1]]


def skip_frames(frames: bytes, count: int) -> bytes:
    return frames.split(FRAME_END, count)[-1] if count > 0 else frames
