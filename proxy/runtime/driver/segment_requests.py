"""The HTTP requests that one segment takes: the POST that starts it, and those that read its run's log and result."""

import contextlib
import time
from collections.abc import Callable

from proxy.protocol.wire import jsonio, sse
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.segment_reader import SegmentReader
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities
from proxy.upstream import addresses, replies
from proxy.upstream.client import Reply
from proxy.upstream.pump import SLICE_BYTES

# How the reading ended, and whether the agent's run may go on all the same.
OnEnd = Callable[[inputs.SegmentEnded, bool], None]


class SegmentRequests:
    """Owns the agent's connection, and gives its bytes to the reader."""

    __slots__ = (
        "_body",
        "_can",
        "_count_at_connection",
        "_headers",
        "_is_over",
        "_on_end",
        "_post",
        "_reply",
        "_sender",
        "_turn",
        "_url",
        "may_be_running",
        "reader",
        "refusal",
        "request_id",
    )

    def __init__(
        self,
        turn: Turn,
        can: Abilities,
        sender: AgentSender,
        reader: SegmentReader,
        post: Callable[[inputs.Input], None],
        on_end: OnEnd,
    ) -> None:
        self.reader = reader
        self.refusal: replies.Refusal | None = None
        self.request_id: str | None = None
        # From then on, a request that cannot be sent says nothing about the run.
        self.may_be_running = False
        self._turn = turn
        self._can = can
        self._sender = sender
        self._post = post
        self._on_end = on_end
        self._url = ""
        self._body = b""
        self._headers: dict[str, str] = {}
        self._reply: Reply | None = None
        self._is_over = False
        self._count_at_connection = 0

    async def prepare(self, url: str, body: bytes) -> None:
        self._url = url
        self._body = body
        self._headers = await self._sender.headers()

    async def send(self) -> None:
        reply = self._reply = await self._sender.send("POST", self._url, self._headers, self._body)
        self.request_id = self._sender.redactor.text(reply.headers.get("X-Request-Id", "")) or None
        is_page = reply.content_type == "text/html"
        if not replies.is_stream(reply) and (is_page or reply.status not in self._sender.agent.started_statuses):
            # Whatever stands before the agent may have failed after passing the request on.
            await self._refused(reply, self.may_be_running or (self._can.knows_repeats and reply.status in (502, 504)))
            return
        # The body is let go once it is accepted: a turn may then be open for an hour.
        self._body = b""
        self.reader.last_bytes = time.monotonic()
        self.may_be_running = True
        if not self._is_over:
            self._post(inputs.Accepted(inputs.ReplyHead(reply.status, self.request_id)))
        if not self._is_over:
            self.reader.mark_run()
        if replies.is_stream(reply):
            await self._read(reply)
        else:
            reply.close()
            await self._read_log()

    async def reattach(self) -> None:
        self.reader.is_muted = False
        self.may_be_running = True
        self._headers = await self._sender.headers()
        await (self.send() if self._body else self._read_log(inputs.Reattached()))

    def close(self) -> None:
        self.reader.is_muted = True
        if self._reply:
            self._reply.close()
        self._reply = None

    def read_only_the_name(self) -> None:
        """The segment is over. A connection that is still open is read until it has named the run."""
        self._is_over = True
        self._body = b""

    def had_news(self) -> bool:
        """Whether the log gave anything new since this was last asked."""
        assert self.reader.translator
        before = self._count_at_connection
        self._count_at_connection = self.reader.translator.count
        return self._count_at_connection > before

    def end_of_stream(self, cut: str = "") -> None:
        reader = self.reader
        if self._is_over:
            return
        reader.parser.end_of_stream(cleanly=not cut)
        ends_here = not cut and reader.translator is not None and reader.translator.ends_with_connection
        is_over = reader.parser.over or (ends_here and reader.parser.complete)
        goes_on = self._can.reattaches and reader.named_run is not None and not is_over
        self._on_end(inputs.SegmentEnded("stream_ended", cut), goes_on)

    async def _read_log(self, once_connected: inputs.Input | None = None) -> None:
        translator = self.reader.translator
        run = self.reader.named_run
        assert translator and run
        if translator.needs_result:
            await self._read_result(once_connected)
            return
        url = addresses.with_query(self._sender.agent.log_url(self._turn, run), translator.reconnect())
        reply = self._reply = await self._sender.send("GET", url, self._headers, None)
        if not replies.is_stream(reply):
            await self._refused(reply, True)
            return
        if once_connected:
            self._post(once_connected)
        await self._read(reply, is_again=once_connected is not None)

    async def _read(self, reply: Reply, is_again: bool = False) -> None:
        if self._reply is not reply:
            return
        with contextlib.suppress(_EnoughError):
            await reply.pump(self._take)
        reply.close()
        translator = self.reader.translator
        if translator and is_again and translator.count == self._count_at_connection and not self._is_over:
            translator.note_empty_log()
        if translator and translator.needs_result:
            await self._read_result()
        else:
            self.end_of_stream()

    async def _read_result(self, once_connected: inputs.Input | None = None) -> None:
        translator = self.reader.translator
        run = self.reader.named_run
        assert translator and run
        url = self._sender.agent.result_url(self._turn, run)
        reply = self._reply = await self._sender.send("GET", url, self._headers | {"accept": "application/json"}, None)
        if reply.status != 200 or reply.content_type != "application/json":
            await self._refused(reply, True)
            return
        body = bytearray()
        while chunk := await reply.read():
            body += chunk
            if len(body) > sse.MAX_EVENT_BYTES:
                raise sse.EventTooLargeError([])
        if once_connected:
            self._post(once_connected)
        if self._reply is reply:
            self.reader.take_frames(translator.result_frames(jsonio.loads(bytes(body))))
            self.end_of_stream()

    def _take(self, chunk: bytes) -> bool:
        """Whether a burst should be read more slowly."""
        reader = self.reader
        if self._is_over:
            if reader.translator is None or (list(reader.translator.frames(chunk)) and reader.translator.run):
                raise _EnoughError
            return False
        reader.take(chunk)
        if reader.is_muted:
            return False
        if reader.parser.over:
            self.end_of_stream()
        elif reader.has_overflowed:
            self._on_end(inputs.SegmentEnded("overflowed"), False)
        elif reader.translator and reader.translator.needs_result:
            raise _EnoughError
        return len(chunk) == SLICE_BYTES and reader.is_far_ahead_of_store

    async def _refused(self, reply: Reply, run_goes_on: bool) -> None:
        refusal = self.refusal = await replies.refusal_of(reply, self._sender.redactor)
        ended = inputs.SegmentEnded(
            "busy" if refusal.status in self._sender.agent.busy_statuses else "status",
            refusal.detail,
            status=refusal.status,
            retry_after=refusal.retry_after,
            can_renew=refusal.status in (401, 403) and self._sender.may_do_better_than(self._headers),
        )
        self._on_end(ended, run_goes_on)


class _EnoughError(Exception):
    """The rest of this connection is not needed."""
