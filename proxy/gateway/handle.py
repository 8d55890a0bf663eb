"""One caller's hold on one turn: all that a front can learn of it or do to it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Self

from proxy.gateway import access, control, responses, visit
from proxy.gateway.callers import Caller
from proxy.gateway.seats import Seats
from proxy.protocol.wire import sse
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.instance import Instance
from proxy.runtime.log.feed import Sink
from proxy.store.database import StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Steer, SteerAt, Turn
from proxy.turn.views.encoding import Encodes, encoding
from proxy.turn.views.response import response_of
from proxy.turn.views.stream import View

_SLICE_BYTES = 2**20
_TOO_LATE = ("already_answered", "pending_request_not_found", "turn_not_waiting")


class Handle:
    """Use it in a `with` block. A caller who came to read counts as the turn's reader until that ends."""

    def __init__(self, instance: Instance, seats: Seats, caller: Caller, turn: Turn) -> None:
        self.turn = turn
        self.held = contextlib.ExitStack()
        # False if the turn was there before this caller's request.
        self.is_new = False
        self.stops_if_left = False
        # The agent's X-Request-Id, if it accepted while the caller waited.
        self.request_id: str | None = None
        # The final Response of a turn that ended before the agent had accepted anything, or that this caller stopped.
        self.early_end: Json | None = None
        # Called when the caller has been given all that it asked for: the turn's end, or a background turn's id.
        self.on_delivered: Callable[[Turn], None] = lambda turn: None
        self._instance = instance
        self._seats = seats
        self._caller = caller
        self._showing: _Showing | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.held.close()

    async def events(self, encoder: Encodes, sink: Sink, after: int = -1, since: int = 0) -> None:
        """Push each event above the cursor `after` to the sink, up to the turn's end."""
        view = View(self.turn.request, after, since)
        showing = self._showing = _Showing(encoding(view, encoder), sink)
        with self._interruptions():
            await self._instance.readers.follow(self.turn.id, view.reads_after, showing, self._lend_credential)
            await showing.flush()
        self.on_delivered(self.turn)

    async def result(self) -> Json:
        """The Response at the turn's end."""
        with self._interruptions():
            response = await self._instance.readers.final_response(self.turn.id, self._lend_credential)
        self.on_delivered(self.turn)
        return response

    async def so_far(self) -> Json:
        """The Response as it stands. A new turn's is made from memory: an error now would start another."""
        self.on_delivered(self.turn)
        return response_of(self.turn, []) if self.is_new else await responses.acknowledged(self._instance, self.turn)

    async def standing(self) -> Json:
        """The Response now, for a caller who asks again and again. It has its output only once the turn has ended."""
        if self.early_end:
            return self.early_end
        self.turn = await responses.record(self._instance, self._caller, self.turn.id)
        return await responses.current(self._instance, self.turn) if self.turn.ended else response_of(self.turn, [])

    async def do(self, act: visit.Act) -> None:
        match act:
            case visit.Stop():
                self.early_end = await self.stop()
            case visit.Steer():
                await self.steer(act.text)
            case visit.Answer():
                try:
                    await self.answer(act.request_id, act.given)
                except RequestError as error:
                    if not (act.only_if_open and error.code in _TOO_LATE):
                        raise

    def note_hang_up(self) -> None:
        if self.stops_if_left:
            self._instance.tasks.start(self.stop())

    async def stop(self) -> Json:
        return await control.stop(self._instance, self._caller, self.turn)

    async def steer(
        self, text: str, at: SteerAt | None = None, key: str | None = None, is_retry: bool = False
    ) -> Steer:
        """Returns before this handle's reader is told what became of the steer."""
        async with self._showing.pause if self._showing else contextlib.nullcontext():
            return await control.steer(self._instance, self._caller, self.turn.id, text, at, key, is_retry)

    async def withdraw(self, steer_id: str) -> Steer:
        return await control.withdraw(self._instance, self._caller, self.turn.id, steer_id)

    async def answer(self, request_id: str, given: Json) -> None:
        self.turn = await control.answer(self._instance, self._caller, self.turn.id, request_id, given)

    async def _lend_credential(self) -> None:
        await access.lend_credential(self._instance, self._caller, self.turn, known_to_wait=True)

    @contextlib.contextmanager
    def _interruptions(self) -> Iterator[None]:
        """The reader is cut off, while the turn itself may go on."""
        try:
            yield
        except (StoreUnavailableError, asyncio.CancelledError) as cause:
            is_cancel = isinstance(cause, asyncio.CancelledError)
            if is_cancel and not self._seats.are_cleared:
                raise
            why = "is shutting down" if is_cancel else "lost its store"
            message = f"This instance {why}. Retrieve or resume {self.turn.id}."
            raise RequestError("stream_interrupted", message) from None


class _Showing:
    """From the log's frames to a client's bytes. A driver calls `push`, so a fault is kept for the reader to raise."""

    __slots__ = ("_fault", "_held_back", "_show", "_sink", "pause")

    def __init__(self, show: Callable[[bytes], bytes], sink: Sink) -> None:
        self.pause = asyncio.Lock()
        self._show = show
        self._sink = sink
        self._held_back: list[bytes] = []
        self._fault: Exception | None = None

    def push(self, frames: bytes) -> bool:
        if self._held_back or self._fault or self.pause.locked() or len(frames) > _SLICE_BYTES:
            self._held_back.append(frames)
            return False
        try:
            data = self._show(frames)
        except Exception as fault:
            self._fault = fault
            return False
        return self._sink.push(data) if data else True

    async def drain(self) -> None:
        await self.flush()
        await self._sink.drain()

    async def flush(self) -> None:
        """Encoding takes several times the room of its frames, so it goes only as fast as the client reads."""
        if self._fault:
            raise self._fault
        while self._held_back:
            for frames in sse.in_slices(self._held_back[0], _SLICE_BYTES):
                await self._sink.drain()
                async with self.pause:
                    self._sink.push(self._show(frames))
            del self._held_back[0]
