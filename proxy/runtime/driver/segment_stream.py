"""One segment's request to the agent, from building it to its end."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any

import structlog

from proxy.protocol.dialect import AgentError
from proxy.protocol.items import Entry
from proxy.protocol.segment import SegmentParser, SegmentReport
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.memory import TurnMemory
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.tasks import Tasks
from proxy.turn import inputs, outcomes
from proxy.turn.record import Turn
from proxy.turn.transcript import TooLargeError
from proxy.upstream import replies
from proxy.upstream.client import ConnectionLostError, NotSentError, Reply
from proxy.upstream.credentials import CredentialError
from proxy.upstream.headers import redacted

logger = structlog.get_logger()


class SegmentStream:
    """Owns the agent's connection. Events go straight to the log, so reading never waits on the store or a client."""

    def __init__(
        self, tasks: Tasks, sender: AgentSender, log: TurnLog, memory: TurnMemory, post: Callable[[inputs.Input], None]
    ) -> None:
        self.refusal: replies.Refusal | None = None
        self.report_next_event = False
        self._tasks, self._sender, self._log, self._memory, self._post = tasks, sender, log, memory, post
        self._url, self._body = "", b""
        self._headers: dict[str, str] = {}
        self._parser: SegmentParser | None = None
        self._reply: Reply | None = None
        self._task: asyncio.Task[None] | None = None
        self._over = False
        # Counted beside the log, which lacks the items that are history alone.
        self._received = 0
        self._last_bytes = self._last_event = time.monotonic()

    def prepare(self, turn: Turn, additions: Sequence[Entry]) -> None:
        self._start(self._prepare, turn, additions)

    def send(self) -> None:
        self._start(self._send)

    def close(self) -> None:
        self._end(inputs.SegmentEnded("closed"))

    def drop(self) -> None:
        """Close the connection, and tell nobody."""
        self._over, self._body = True, b""
        if self._reply:
            self._reply.close()
        if self._task:
            self._task.cancel()
        self._reply = self._task = None

    def progress(self) -> inputs.Progress:
        now, parser = time.monotonic(), self._parser
        return inputs.Progress(
            now - self._last_bytes,
            now - self._last_event,
            has_checkpoint=parser is not None and parser.report.checkpoint is not None,
            silence_expected=parser is not None and parser.silence_expected,
            between_steps=parser is not None and parser.between_steps,
        )

    def _start(self, step: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> None:
        async def reporting_failures() -> None:
            try:
                await step(*arguments)
            except TooLargeError as error:
                self._end(inputs.SegmentEnded("too_large", str(error)))
            except CredentialError as error:
                self._end(inputs.SegmentEnded("not_signed_in", str(error)))
            except NotSentError as error:
                self._end(inputs.SegmentEnded("not_sent", str(error)))
            except ConnectionLostError as error:
                self._end_of_stream(str(error))
            except Exception as error:
                logger.exception("segment_crashed", turn=self._log.turn_id)
                self._end(inputs.SegmentEnded("unreadable", f"the stream could not be read: {type(error).__name__}"))

        self._task = self._tasks.spawn(reporting_failures())

    async def _prepare(self, turn: Turn, additions: Sequence[Entry]) -> None:
        agent = self._sender.agent
        self._url, payload = agent.request(turn, self._memory.history, additions)
        self._body, self._parser = payload.data, agent.parser(turn, self._memory.stitcher, payload.approved)
        self._headers = await self._sender.headers()
        self._post(inputs.Prepared(payload.edits, len(payload.data)))

    async def _send(self) -> None:
        reply = self._reply = await self._sender.send("POST", self._url, self._headers, self._body)
        # The body is let go once it is sent: a turn may then be open for an hour.
        self._body = b""
        if not replies.is_stream(reply):
            refusal = self.refusal = await replies.refusal_of(reply, self._headers)
            can_renew = refusal.status in (401, 403) and self._sender.may_do_better_than(self._headers)
            ended = inputs.SegmentEnded("status", refusal.detail, status=refusal.status, can_renew=can_renew)
            self._end(replace(ended, retry_after=refusal.retry_after))
            return
        self._last_bytes = time.monotonic()
        self._post(inputs.Accepted())
        if not self._over:
            await reply.pump(self._take)
            self._end_of_stream()

    def _take(self, chunk: bytes) -> None:
        parser, log = self._parser, self._log
        if self._over or parser is None:
            return
        self._last_bytes = time.monotonic()
        self._received += len(chunk)
        if parser.repeat and not self.report_next_event and (delta := parser.repeat.take(chunk)):
            self._last_event = self._last_bytes
            log.append_delta(delta)
        else:
            self._feed(parser, chunk)
        if parser.over:
            self._end_of_stream()
        elif log.size > outcomes.MAX_TURN_BYTES or self._received > outcomes.MAX_TURN_BYTES:
            self._end(inputs.SegmentEnded("overflowed"))

    def _feed(self, parser: SegmentParser, chunk: bytes) -> None:
        events, items = parser.event_count, parser.report.item_count
        parser.feed(chunk)
        if parser.event_count != events:
            self._last_event = self._last_bytes
            if not events or self.report_next_event or parser.report.checkpoint or parser.report.item_count != items:
                self._post(inputs.Progressed(self.progress(), is_first=not events))
            self._log.append(*self._memory.stitcher.take())

    def _end_of_stream(self, cut: str = "") -> None:
        if self._parser and not self._over:
            self._parser.end_of_stream(cleanly=not cut)
            self._end(inputs.SegmentEnded("stream_ended", cut))

    def _end(self, ended: inputs.SegmentEnded) -> None:
        if self._over:
            return
        self.drop()
        parser, self._parser = self._parser, None
        complete = parser is not None and parser.complete
        report = parser.close() if parser else SegmentReport()
        if report.error:
            report.error = AgentError(
                *(redacted(each, self._headers) for each in (report.error.code, report.error.message))
            )
        self._log.append(*self._memory.stitcher.take())
        self._post(
            replace(
                ended,
                detail=redacted(ended.detail, self._headers),
                report=report,
                complete=complete,
                items=tuple(self._memory.output.items),
                credential=self._sender.fingerprint,
            )
        )
