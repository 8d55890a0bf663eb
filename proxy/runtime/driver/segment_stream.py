"""One segment's requests to the agent, from building the first to the segment's end."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any

from proxy.agents.interface import BrokenLogError, UnfitError
from proxy.protocol import jsonio, sse
from proxy.protocol.items import Entry
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.catch_up import run_mark
from proxy.runtime.driver.memory import Rereading, TurnMemory
from proxy.runtime.driver.segment_reader import SegmentReader
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.observers import logger_of
from proxy.runtime.tasks import MANY_BYTES, MANY_ITEMS, Tasks, off_loop
from proxy.turn import inputs
from proxy.turn.record import Turn
from proxy.turn.transcript import TooLargeError
from proxy.upstream import addresses, replies
from proxy.upstream.client import ConnectionLostError, NotSentError, Reply
from proxy.upstream.credentials import CredentialError
from proxy.upstream.pump import SLICE_BYTES

_CANCEL_WITHIN = 10
# With this much uncommitted, a burst is read more slowly, so that it does not pile up in memory.
_SLOW_DOWN_AT = 4 * 2**20


class SegmentStream:
    """Owns the agent's connection, and reports what becomes of it."""

    def __init__(
        self,
        turn: Turn,
        tasks: Tasks,
        sender: AgentSender,
        log: TurnLog,
        memory: TurnMemory,
        post: Callable[[inputs.Input], None],
        rereading: Rereading | None = None,
    ) -> None:
        self.refusal: replies.Refusal | None = None
        self.request_id: str | None = None
        self.reader = SegmentReader(turn, sender, log, memory, post, rereading=rereading) if rereading else None
        self._turn, self._tasks, self._sender, self._log, self._memory = turn, tasks, sender, log, memory
        self._post, self._can = post, sender.agent.abilities(turn)
        self._url, self._body = "", b""
        self._headers: dict[str, str] = {}
        self._reply: Reply | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_sent = self._over = False
        self._count_at_connection = 0

    def prepare(self, additions: Sequence[Entry]) -> None:
        self._start(self._prepare, additions)

    def send(self) -> None:
        self._is_sent = True
        self._start(self._send)

    def reattach(self) -> None:
        self._start(self._reattach)

    def close(self, left_as: str | None) -> None:
        if left_as and self._run:
            self._log.append([run_mark(self._run, self._turn.segments, left_as)])
        # A run that has no name yet cannot be cancelled, so `cancel` is left the connection to learn it from.
        lingers = self._can.can_cancel and self._is_sent and self._run is None
        self._end(inputs.SegmentEnded("closed"), keep_connection=lingers)

    def detach(self) -> None:
        """Close the connection, and tell nobody."""
        if self.reader:
            self.reader.is_muted = True
        if self._reply:
            self._reply.close()
        if self._task:
            self._task.cancel()
        self._reply = self._task = None

    async def cancel(self, known_run: inputs.AgentRun | None) -> None:
        stopped = None
        with contextlib.suppress(TimeoutError, NotSentError, ConnectionLostError, CredentialError):
            async with asyncio.timeout(_CANCEL_WITHIN):
                if self._task and self._over:
                    await asyncio.wait([self._task])
                if run := known_run or self._run:
                    stopped = await self._sender.cancel(self._sender.agent.cancel_url(self._turn, run))
        if self._over:
            self.detach()
        self._post(inputs.AgentCancelled(self._turn.segments, stopped))

    def progress(self) -> inputs.Progress:
        return self.reader.progress() if self.reader else inputs.Progress()

    @property
    def _run(self) -> inputs.AgentRun | None:
        reader = self.reader
        return (reader.run or reader.translator.run) if reader and reader.translator else None

    def _start(self, step: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> None:
        async def reporting_failures() -> None:
            try:
                await step(*arguments)
            except TooLargeError as error:
                self._end(inputs.SegmentEnded("too_large", str(error)))
            except UnfitError as error:
                self._end(inputs.SegmentEnded("unfit", str(error)))
            except CredentialError as error:
                self._end_or_lose(inputs.SegmentEnded("not_signed_in", str(error)), step == self._reattach)
            except NotSentError as error:
                self._end_or_lose(inputs.SegmentEnded("not_sent", str(error)), self._may_be_running(step))
            except ConnectionLostError as error:
                self._end_of_stream(str(error))
            except BrokenLogError as error:
                self._end(inputs.SegmentEnded(error.how, str(error)))
            except sse.EventTooLargeError:
                self._end(inputs.SegmentEnded("unreadable", "one event is larger than the limit"))
            except Exception as error:
                logger_of(self._turn).exception("segment_crashed")
                self._end(inputs.SegmentEnded("unreadable", f"the stream could not be read: {type(error).__name__}"))

        self._task = self._tasks.spawn(reporting_failures())

    def _may_be_running(self, step: object) -> bool:
        return step == self._reattach or (self._is_sent and not self._body)

    async def _prepare(self, additions: Sequence[Entry]) -> None:
        agent, history = self._sender.agent, self._memory.history
        is_large = len(history) > MANY_ITEMS or self._log.size > MANY_BYTES
        self._url, payload = await off_loop(is_large, lambda: agent.request(self._turn, history, additions))
        self._body = payload.data
        self.reader = SegmentReader(self._turn, self._sender, self._log, self._memory, self._post, payload.approved)
        self._headers = await self._sender.headers()
        self._post(inputs.Prepared(payload.edits, len(payload.data)))

    async def _send(self, is_repeat: bool = False) -> None:
        assert self.reader is not None
        reply = self._reply = await self._sender.send("POST", self._url, self._headers, self._body)
        self.request_id = self._sender.redactor.text(reply.headers.get("X-Request-Id", "")) or None
        is_page = reply.content_type == "text/html"
        if not replies.is_stream(reply) and (is_page or reply.status not in self._sender.agent.started_statuses):
            ended = await self._refused(reply)
            # Whatever stands before the agent may have failed after passing the request on.
            self._end_or_lose(ended, is_repeat or (self._can.knows_repeats and reply.status in (502, 504)))
            return
        # The body is let go once it is accepted: a turn may then be open for an hour.
        self._body, self.reader.last_bytes = b"", time.monotonic()
        if not self._over:
            self._post(inputs.Accepted(inputs.ReplyHead(reply.status, self.request_id)))
        if not self._over:
            self.reader.mark_run()
        if replies.is_stream(reply):
            await self._read(reply)
        else:
            reply.close()
            await self._read_log()

    async def _reattach(self) -> None:
        assert self.reader is not None
        self.reader.is_muted = False
        self._headers = await self._sender.headers()
        await (self._send(is_repeat=True) if self._body else self._read_log(inputs.Reattached()))

    async def _read_log(self, once_connected: inputs.Input | None = None) -> None:
        assert self.reader and self.reader.translator and self._run
        translator = self.reader.translator
        if translator.needs_result:
            await self._read_result(once_connected)
            return
        url = addresses.with_query(self._sender.agent.log_url(self._turn, self._run), translator.reconnect())
        reply = self._reply = await self._sender.send("GET", url, self._headers, None)
        if not replies.is_stream(reply):
            self._end_or_lose(await self._refused(reply), True)
            return
        if once_connected:
            self._post(once_connected)
        await self._read(reply, is_again=once_connected is not None)

    async def _read(self, reply: Reply, is_again: bool = False) -> None:
        assert self.reader is not None
        if self._reply is not reply:
            return
        with contextlib.suppress(_EnoughError):
            await reply.pump(functools.partial(self._take, reply))
        reply.close()
        translator = self.reader.translator
        if translator and is_again and translator.count == self._count_at_connection and not self._over:
            translator.note_empty_log()
        if translator and translator.needs_result:
            await self._read_result()
        else:
            self._end_of_stream()

    async def _read_result(self, once_connected: inputs.Input | None = None) -> None:
        assert self.reader and self.reader.translator and self._run
        url = self._sender.agent.result_url(self._turn, self._run)
        reply = self._reply = await self._sender.send("GET", url, self._headers | {"accept": "application/json"}, None)
        if reply.status != 200 or reply.content_type != "application/json":
            self._end_or_lose(await self._refused(reply), True)
            return
        body = bytearray()
        while chunk := await reply.read():
            body += chunk
            if len(body) > sse.MAX_EVENT_BYTES:
                raise sse.EventTooLargeError([])
        if once_connected:
            self._post(once_connected)
        if self._reply is reply:
            self.reader.take_frames(self.reader.translator.result_frames(jsonio.loads(bytes(body))))
            self._end_of_stream()

    def _take(self, reply: Reply, chunk: bytes) -> bool:
        """Whether a burst should be read more slowly."""
        reader = self.reader
        if reader is None or self._reply is not reply:
            return False
        if self._over:
            if reader.translator is None or (list(reader.translator.frames(chunk)) and reader.translator.run):
                raise _EnoughError
            return False
        reader.take(chunk)
        if reader.is_muted:
            return False
        if reader.parser.over:
            self._end_of_stream()
        elif reader.has_overflowed:
            self._end(inputs.SegmentEnded("overflowed"))
        elif reader.translator and reader.translator.needs_result:
            raise _EnoughError
        return len(chunk) == SLICE_BYTES and self._log.backlog > _SLOW_DOWN_AT

    async def _refused(self, reply: Reply) -> inputs.SegmentEnded:
        refusal = self.refusal = await replies.refusal_of(reply, self._sender.redactor)
        return inputs.SegmentEnded(
            "busy" if refusal.status in self._sender.agent.busy_statuses else "status",
            refusal.detail,
            status=refusal.status,
            retry_after=refusal.retry_after,
            can_renew=refusal.status in (401, 403) and self._sender.may_do_better_than(self._headers),
        )

    def _end_of_stream(self, cut: str = "") -> None:
        reader = self.reader
        if reader is None or self._over:
            return
        reader.parser.end_of_stream(cleanly=not cut)
        ends_here = not cut and reader.translator is not None and reader.translator.ends_with_connection
        is_over = reader.parser.over or (ends_here and reader.parser.complete)
        goes_on = self._can.reattaches and self._run is not None and not is_over
        self._end_or_lose(inputs.SegmentEnded("stream_ended", cut), goes_on)

    def _end_or_lose(self, ended: inputs.SegmentEnded, run_goes_on: bool) -> None:
        if self._over or not run_goes_on:
            self._end(ended)
            return
        assert self.reader and self.reader.translator
        self.detach()
        count = self.reader.translator.count
        had_news, self._count_at_connection = count > self._count_at_connection, count
        detail = self._sender.redactor.text(ended.detail) or "the agent's stream ended in the middle"
        fingerprint = self._sender.fingerprint
        self._post(inputs.Disconnected(detail, had_news, ended.status, ended.retry_after, fingerprint, ended.can_renew))

    def _end(self, ended: inputs.SegmentEnded, *, keep_connection: bool = False) -> None:
        if self._over:
            return
        self._over, self._body = True, b""
        if not keep_connection:
            self.detach()
        ended = self.reader.close(ended) if self.reader else replace(ended, items=tuple(self._memory.output.items))
        ended = replace(ended, open_calls=tuple(self._memory.history.open_calls.values()), request_id=self.request_id)
        self._post(replace(ended, detail=self._sender.redactor.text(ended.detail), credential=self._sender.fingerprint))


class _EnoughError(Exception):
    """The rest of this connection is not needed."""
