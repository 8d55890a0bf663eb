"""One segment, as its driver sees it: from building its request to the input that says how it ended."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from proxy.agents.interface import BrokenLogError, UnfitError
from proxy.protocol.model.items import Entry
from proxy.protocol.wire import sse
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.catch_up import run_mark
from proxy.runtime.driver.memory import Rereading, TurnMemory
from proxy.runtime.driver.segment_reader import SegmentReader
from proxy.runtime.driver.segment_requests import SegmentRequests
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.observers import logger_of
from proxy.runtime.tasks import MANY_BYTES, MANY_ITEMS, Tasks, off_loop
from proxy.turn.history.transcript import TooLargeError
from proxy.turn.model import inputs
from proxy.turn.model.run import Run
from proxy.upstream.client import ConnectionLostError, NotSentError
from proxy.upstream.credentials import CredentialError

_CANCEL_WITHIN = 10


class SegmentStream:
    """Owns the task that makes the segment's requests, and reports what becomes of them."""

    def __init__(
        self,
        run: Run,
        tasks: Tasks,
        sender: AgentSender,
        log: TurnLog,
        memory: TurnMemory,
        post: Callable[[inputs.Input], None],
        rereading: Rereading | None = None,
    ) -> None:
        self._turn = run.turn
        self._can = run.agent
        self._post = post
        self._tasks = tasks
        self._sender = sender
        self._log = log
        self._memory = memory
        # None until the request is built, unless the segment is an earlier holder's.
        self.requests = self._new_requests(rereading=rereading) if rereading else None
        self._task: asyncio.Task[None] | None = None
        self._is_sent = self._over = False

    def prepare(self, additions: Sequence[Entry]) -> None:
        self._start(lambda: self._prepare(additions))

    def send(self) -> None:
        assert self.requests
        self._is_sent = True
        self._start(self.requests.send)

    def reattach(self) -> None:
        assert self.requests
        self._start(self.requests.reattach)

    def close(self, left_as: str | None) -> None:
        if left_as and self._run:
            self._log.append([run_mark(self._run, self._turn.segments, left_as)])
        # A run that has no name yet cannot be cancelled, so `cancel` is left the connection to learn it from.
        lingers = self._can.can_cancel and self._is_sent and self._run is None
        self._end(inputs.SegmentEnded("closed"), keep_connection=lingers)

    def detach(self) -> None:
        """Close the connection, and tell nobody."""
        if self.requests:
            self.requests.close()
        if self._task:
            self._task.cancel()
        self._task = None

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
        return self.requests.reader.progress() if self.requests else inputs.Progress()

    @property
    def _run(self) -> inputs.AgentRun | None:
        return self.requests.reader.named_run if self.requests else None

    def _new_requests(self, approved: Sequence[str] = (), rereading: Rereading | None = None) -> SegmentRequests:
        reader = SegmentReader(self._turn, self._sender, self._log, self._memory, self._post, approved, rereading)
        return SegmentRequests(self._turn, self._can, self._sender, reader, self._post, self._end_or_lose)

    async def _prepare(self, additions: Sequence[Entry]) -> None:
        agent = self._sender.agent
        history = self._memory.history
        is_large = len(history) > MANY_ITEMS or self._log.size > MANY_BYTES
        url, payload = await off_loop(is_large, lambda: agent.request(self._turn, history, additions))
        self.requests = self._new_requests(payload.approved)
        await self.requests.prepare(url, payload.data)
        self._post(inputs.Prepared(payload.edits, len(payload.data)))

    def _start(self, step: Callable[[], Awaitable[None]]) -> None:
        self._task = self._tasks.spawn(self._reporting_failures(step))

    async def _reporting_failures(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await step()
        except TooLargeError as error:
            self._end(inputs.SegmentEnded("too_large", str(error)))
        except UnfitError as error:
            self._end(inputs.SegmentEnded("unfit", str(error)))
        except (CredentialError, NotSentError) as error:
            ended = inputs.SegmentEnded("not_sent" if isinstance(error, NotSentError) else "not_signed_in", str(error))
            self._end_or_lose(ended, self.requests is not None and self.requests.may_be_running)
        except ConnectionLostError as error:
            assert self.requests
            self.requests.end_of_stream(str(error))
        except BrokenLogError as error:
            self._end(inputs.SegmentEnded(error.how, str(error)))
        except sse.EventTooLargeError:
            self._end(inputs.SegmentEnded("unreadable", "one event is larger than the limit"))
        except Exception as error:
            logger_of(self._turn).exception("segment_crashed")
            self._end(inputs.SegmentEnded("unreadable", f"the stream could not be read: {type(error).__name__}"))

    def _end_or_lose(self, ended: inputs.SegmentEnded, run_goes_on: bool) -> None:
        if self._over or not run_goes_on:
            self._end(ended)
            return
        assert self.requests
        self.detach()
        detail = self._sender.redactor.text(ended.detail) or "the agent's stream ended in the middle"
        had_news = self.requests.had_news()
        fingerprint = self._sender.fingerprint
        self._post(inputs.Disconnected(detail, had_news, ended.status, ended.retry_after, fingerprint, ended.can_renew))

    def _end(self, ended: inputs.SegmentEnded, *, keep_connection: bool = False) -> None:
        if self._over:
            return
        self._over = True
        if not keep_connection:
            self.detach()
        if requests := self.requests:
            requests.read_only_the_name()
            ended = replace(requests.reader.close(ended), request_id=requests.request_id)
        ended = replace(
            ended,
            items=tuple(self._memory.output.items),
            open_calls=tuple(self._memory.history.open_calls.values()),
            detail=self._sender.redactor.text(ended.detail),
            credential=self._sender.fingerprint,
        )
        self._post(ended)
