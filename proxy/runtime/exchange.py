"""One request to the agent, from sending it to its end. Reading never waits on the store or a client."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

import structlog

from proxy.config.settings import Route
from proxy.protocol.events import notice
from proxy.protocol.segment import SegmentParser
from proxy.protocol.stitcher import Stitcher
from proxy.runtime.log.turn_log import TurnLog
from proxy.turn import failures
from proxy.turn.change import Outcome
from proxy.turn.failures import Failure
from proxy.upstream import replies
from proxy.upstream.client import ConnectionLostError, NotSentError, Reply
from proxy.upstream.credentials import CredentialError
from proxy.upstream.headers import redacted

SILENCE_AFTER_CHECKPOINT = 2
MAX_TURN_BYTES = 256 * 2**20

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Hooks:
    send: Callable[[dict[str, str]], Awaitable[Reply]]
    accepted: Callable[[], None]
    first_event: Callable[[], None]
    # The exchange has ended, or its stall has begun or cleared.
    changed: Callable[[], None]


class Exchange:
    def __init__(
        self,
        route: Route,
        segment: SegmentParser,
        stitcher: Stitcher,
        log: TurnLog,
        hooks: Hooks,
        first: bool,
        time_left: float,
    ) -> None:
        self.refusal: replies.Refusal | None = None
        self.stalled_since: float | None = None
        self.sent_headers: dict[str, str] = {}
        self.may_stall = True
        self._route, self._segment, self._stitcher, self._log, self._hooks = route, segment, stitcher, log, hooks
        self._first = first
        # Counted beside the log, which lacks the items that are history alone.
        self._received = 0
        self._reply: Reply | None = None
        self._outcome: Outcome | None = None
        self._settled = self._cut_between_steps = self._streaming = False
        self._loop = asyncio.get_running_loop()
        self._last_bytes = self._last_event = self._loop.time()
        self._deadline = self._last_event + time_left
        self._timer = self._loop.call_soon(self._check_clocks)
        self._task = asyncio.create_task(self._run())

    @property
    def ended(self) -> bool:
        return self._outcome is not None

    def cut_between_steps(self, wanted: bool) -> None:
        self._cut_between_steps = wanted
        if wanted and self._streaming and self._segment.between_steps:
            self.end("cut")

    def end(self, kind: Literal["complete", "cut", "broken"], failure: Failure | None = None) -> None:
        self._finish(Outcome(kind, failure=failure))

    def break_off(self, failure: Failure) -> None:
        """Close the connection now. A segment that was already whole loses nothing by it."""
        self._finish(Outcome("complete") if self._segment.complete else Outcome("broken", failure=failure))

    def settle(self) -> Outcome:
        """Close the items left open, and say how the segment ended."""
        assert self._outcome is not None
        if not self._settled:
            self._settled = True
            failure = self._outcome.failure
            self._outcome = replace(
                self._outcome,
                report=self._segment.close(),
                failure=failure and Failure(failure.code, redacted(failure.detail, self.sent_headers)),
            )
            self._log.append(*self._stitcher.take())
        return self._outcome

    def _finish(self, outcome: Outcome) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._timer.cancel()
            if self._reply:
                self._reply.close()
            self._task.cancel()
            self._hooks.changed()

    async def _run(self) -> None:
        try:
            self._reply = await self._hooks.send(self.sent_headers)
            if replies.is_stream(self._reply):
                await self._read(self._reply)
            else:
                outcome, self.refusal = await replies.judge(self._reply, self._route, self.sent_headers, self._first)
                self._finish(outcome)
        except NotSentError as error:
            self._finish(Outcome("refused", failure=Failure("agent_unreachable", str(error)), retryable=True))
        except CredentialError as error:
            self._finish(Outcome("refused", failure=Failure(failures.denied_code(self._first), str(error))))
        except ConnectionLostError as error:
            self._end_of_stream(str(error))
        except Exception as error:
            logger.exception("segment_crashed", turn=self._log.turn_id)
            self.end("broken", Failure("agent_protocol_error", f"the stream could not be read: {type(error).__name__}"))

    async def _read(self, reply: Reply) -> None:
        self._streaming = self.may_stall = True
        self._last_bytes = self._loop.time()
        self._hooks.accepted()
        if self._outcome is None:
            await reply.pump(self._take)
        self._end_of_stream()

    def _take(self, chunk: bytes) -> None:
        if self._outcome is not None:
            return
        segment, log = self._segment, self._log
        repeat = None if self.stalled_since or log.size > MAX_TURN_BYTES else segment.repeat
        if repeat and (delta := repeat.take(chunk)):
            self._last_bytes = self._last_event = self._loop.time()
            log.append_delta(delta)
            return
        seen = segment.event_count
        segment.feed(chunk)
        self._received += len(chunk)
        self._last_bytes = self._loop.time()
        if segment.event_count != seen:
            self._last_event = self._last_bytes
            if not seen or self.stalled_since or segment.report.checkpoint:
                self._note_activity(seen)
            log.append(*self._stitcher.take())
        if segment.over:
            self._end_of_stream()
        elif max(log.size, self._received) > MAX_TURN_BYTES:
            limit = f"the turn's events passed the limit of {MAX_TURN_BYTES // 2**20} MiB"
            self.end("broken", Failure("turn_limit_reached", limit))
        elif self._cut_between_steps and segment.between_steps:
            self.end("cut")

    def _note_activity(self, seen: int) -> None:
        if not seen:
            self._hooks.first_event()
        if self.stalled_since:
            self.stalled_since = None
            self._log.append([notice("active")])
            self._hooks.changed()
        self._timer.cancel()
        self._timer = self._loop.call_soon(self._check_clocks)

    def _end_of_stream(self, cut: str | None = None) -> None:
        if self._outcome is not None:
            return
        self._segment.end_of_stream(cleanly=cut is None)
        report = self._segment.report
        if report.error:
            self.end("broken", failures.of_stream_error(report.error))
        elif report.malformed:
            self.end("broken", Failure("agent_protocol_error", report.malformed))
        else:
            self.break_off(Failure("agent_connection_lost", cut or "the agent's stream ended in the middle"))

    def _check_clocks(self) -> None:
        """One timer serves every limit. Events only move the clocks; the timer finds that out when it fires."""
        route, now = self._route, self._loop.time()
        deadlines = [self._deadline]
        if now >= self._deadline:
            return self.break_off(Failure("turn_limit_reached", f"max_duration is {route.max_duration:g} s"))
        if route.idle_timeout:
            deadlines.append(self._last_bytes + route.idle_timeout)
            if now >= deadlines[-1]:
                silence = f"the agent sent nothing for {route.idle_timeout:g} s (idle_timeout)"
                return self.break_off(Failure("agent_timeout", silence))
        if self._segment.report.checkpoint:
            deadlines.append(self._last_event + SILENCE_AFTER_CHECKPOINT)
            if now >= deadlines[-1]:
                return self.end("complete")
        elif not self.stalled_since:
            deadlines += self._check_stall(now)
        self._timer = self._loop.call_later(max(0.002, min(deadlines) - now), self._check_clocks)
        return None

    def _check_stall(self, now: float) -> list[float]:
        due = self._last_event + self._route.stall_after
        if not self.may_stall or self._segment.silence_expected:
            return [now + self._route.stall_after]
        if now < due:
            return [due]
        self.stalled_since = time.time() - (now - self._last_event)
        self._log.append([notice("stalled", stalled_since=self.stalled_since)])
        self._hooks.changed()
        return []
