"""The HTTP requests that one segment takes: the POST that starts it, and the GETs that read on."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.protocol.wire import jsonio, sse
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.segment_reader import SegmentReader
from proxy.turn.model import inputs
from proxy.turn.model.inputs import SegmentEnded
from proxy.turn.model.record import Turn
from proxy.upstream import replies
from proxy.upstream.client import Reply
from proxy.upstream.pump import SLICE_BYTES


@dataclass(eq=False, repr=False)
class SegmentRequests:
    """Owns the agent's connection, and gives its bytes to the reader. `send` and `reattach` say how they ended."""

    _turn: Turn
    _sender: AgentSender
    reader: SegmentReader
    _post: Callable[[inputs.Input], None]
    refusal: replies.Refusal | None = None
    request_id: str | None = None
    # From then on, a request that cannot be sent says nothing about the run.
    may_be_running: bool = False
    _url: str = ""
    _body: bytes = b""
    _headers: dict[str, str] = field(default_factory=dict)
    _reply: Reply | None = None

    async def prepare(self, url: str, body: bytes) -> None:
        self._url = url
        self._body = body
        await self._sign_in()

    async def send(self) -> SegmentEnded:
        reply = self._reply = await self._sender.send("POST", self._url, self._headers, self._body)
        self.request_id = self._sender.redactor.text(reply.headers.get("X-Request-Id", "")) or None
        is_page = reply.content_type == "text/html"
        if not replies.is_stream(reply) and (is_page or reply.status not in self._sender.agent.started_statuses):
            return self._sender.agent.explain(self._turn, await self._refused(reply))
        # The body is let go once it is accepted: a turn may then be open for an hour.
        self._body = b""
        self.reader.last_bytes = time.monotonic()
        self.may_be_running = True
        if not self.reader.is_closed:
            self._post(inputs.Accepted(inputs.ReplyHead(reply.status, self.request_id)))
        self.reader.mark_run()
        if replies.is_stream(reply):
            await self._read_stream(reply)
        reply.close()
        return await self._read_on(must_fetch=not replies.is_stream(reply))

    async def reattach(self) -> SegmentEnded:
        self.reader.is_muted = False
        self.may_be_running = True
        await self._sign_in()
        return await (self.send() if self._body else self._read_on(True, inputs.Reattached()))

    def close(self) -> None:
        self.reader.is_muted = True
        if self._reply:
            self._reply.close()
        self._reply = None

    async def _sign_in(self) -> None:
        self._headers = await self._sender.headers() | self._sender.agent.headers(self._turn)

    async def _read_on(self, must_fetch: bool, once_connected: inputs.Input | None = None) -> SegmentEnded:
        """Fetch what the translator asks for, be it a log or a state, for as long as it asks."""
        reader = self.reader
        while (must_fetch or reader.translator.needs_fetch) and not reader.is_done:
            url, is_json, pause = reader.translator.next_fetch()
            await asyncio.sleep(pause)
            if once_connected is None:
                # Polling may outlast a token.
                await self._sign_in()
            headers = self._headers | ({"accept": "application/json"} if is_json else {})
            reply = self._reply = await self._sender.send("GET", url, headers, None)
            has_json = reply.status == 200 and reply.content_type == "application/json"
            if not (has_json if is_json else replies.is_stream(reply)):
                if not reader.translator.note_refusal(reply.status):
                    return await self._refused(reply)
                reply.close()
                continue
            if once_connected:
                self._post(once_connected)
            must_fetch = False
            once_connected = None
            if not reader.is_done:
                await (self._read_json(reply) if is_json else self._read_stream(reply))
            reply.close()
        return reader.end_of_stream()

    async def _read_stream(self, reply: Reply) -> None:
        if self._reply is reply:
            with contextlib.suppress(_EnoughError):
                await reply.pump(self._take)
                self.reader.translator.note_clean_end()

    async def _read_json(self, reply: Reply) -> None:
        body = bytearray()
        while chunk := await reply.read():
            body += chunk
            if len(body) > sse.MAX_EVENT_BYTES:
                raise sse.EventTooLargeError([])
        # It is compared with what was streamed, which has no token.
        text = self._sender.redactor.text(body.decode(errors="replace"), tokens_only=True)
        self.reader.take(self.reader.translator.json_frames(jsonio.loads(text.encode())))

    def _take(self, chunk: bytes) -> bool:
        """Whether a burst should be read more slowly."""
        reader = self.reader
        is_burst = len(chunk) == SLICE_BYTES
        if not (is_burst or reader.needs_translation or reader.is_muted or (chunk := reader.take_deltas(chunk))):
            return False
        frames = reader.translator.frames(chunk)
        if reader.is_closed:
            # The connection lingers until it has named the run.
            if list(frames) and reader.translator.run:
                raise _EnoughError
            return False
        reader.take(frames)
        if not reader.is_closed and (reader.is_done or reader.translator.needs_fetch):
            raise _EnoughError
        return is_burst and reader.is_far_ahead_of_store

    async def _refused(self, reply: Reply) -> SegmentEnded:
        refusal = self.refusal = await replies.refusal_of(reply, self._sender.redactor)
        return SegmentEnded(
            "status",
            refusal.detail,
            status=refusal.status,
            retry_after=refusal.retry_after,
            can_renew=refusal.status in (401, 403) and self._sender.may_do_better_than(self._headers),
        )


class _EnoughError(Exception):
    """The rest of this connection is not needed."""
