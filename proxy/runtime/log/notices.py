"""Leaves `keepalive` events out for the readers of a turn that asked for none."""

from proxy.protocol.wire import sse
from proxy.runtime.log.feed import Sink
from proxy.turn.model.record import Turn

# The proxy writes every such event itself, with its type first.
_NOTICE = b'data: {"type":"keepalive"'


def as_asked(turn: Turn, sink: Sink) -> Sink:
    """The log keeps its notices either way, because a takeover reads them."""
    return sink if turn.request.options.notices else _WithoutNotices(sink)


class _WithoutNotices:
    __slots__ = ("_sink",)

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def push(self, frames: bytes) -> bool:
        if _NOTICE in frames:
            kept = [each for each in frames.split(sse.FRAME_END) if not each.startswith(_NOTICE)]
            frames = sse.FRAME_END.join(kept)
        return self._sink.push(frames) if frames else True

    async def drain(self) -> None:
        await self._sink.drain()
