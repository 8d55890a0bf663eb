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
from proxy.turn.rules import connection
from proxy.upstream.client import ConnectionLostError, NotSentError
from proxy.upstream.credentials import CredentialError

_CANCEL_WITHIN = 10
_HOW: dict[type[Exception], inputs.How] = {
    TooLargeError: "too_large",
    UnfitError: "unfit",
    NotSentError: "not_sent",
    CredentialError: "not_signed_in",
}
_Step = Callable[[], Awaitable[inputs.SegmentEnded | None]]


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
        self._is_sent = False
        self._over = False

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
        lingers = connection.lingers(self._can, self._is_sent, self._run is not None)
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
        return self.requests.reader.translator.run if self.requests else None

    def _new_requests(self, approved: Sequence[str] = (), rereading: Rereading | None = None) -> SegmentRequests:
        reader = SegmentReader(self._turn, self._sender, self._log, self._memory, self._post, approved, rereading)
        return SegmentRequests(self._turn, self._sender, reader, self._post)

    async def _prepare(self, additions: Sequence[Entry]) -> None:
        agent = self._sender.agent
        history = self._memory.history
        is_large = len(history) > MANY_ITEMS or self._log.size > MANY_BYTES
        url, payload = await off_loop(is_large, lambda: agent.request(self._turn, history, additions))
        self.requests = self._new_requests(payload.approved)
        await self.requests.prepare(url, payload.data)
        self._post(inputs.Prepared(payload.edits, len(payload.data)))

    def _start(self, step: _Step) -> None:
        self._task = self._tasks.spawn(self._report(step))

    async def _report(self, step: _Step) -> None:
        ended = await self._end_of(step)
        # A step that was detached has nothing to tell.
        if ended is None or self._over or asyncio.current_task() is not self._task:
            return
        requests = self.requests
        has_more_log = requests is not None and requests.reader.has_more_log
        if not (requests and connection.run_goes_on(self._can, ended, requests.may_be_running, has_more_log)):
            self._end(ended)
            return
        self.detach()
        detail = self._sender.redactor.text(ended.detail) or "the agent's stream ended in the middle"
        had_news = requests.reader.translator.has_news
        requests.reader.translator.has_news = False
        fingerprint = self._sender.fingerprint
        self._post(inputs.Disconnected(detail, had_news, ended.status, ended.retry_after, fingerprint, ended.can_renew))

    async def _end_of(self, step: _Step) -> inputs.SegmentEnded | None:
        try:
            return await step()
        except tuple(_HOW) as error:
            return inputs.SegmentEnded(next(how for kind, how in _HOW.items() if isinstance(error, kind)), str(error))
        except ConnectionLostError as error:
            assert self.requests
            return self.requests.reader.end_of_stream(str(error))
        except BrokenLogError as error:
            return inputs.SegmentEnded(error.how, str(error))
        except sse.EventTooLargeError:
            return inputs.SegmentEnded("unreadable", "one event is larger than the limit")
        except Exception as error:
            logger_of(self._turn).exception("segment_crashed")
            return inputs.SegmentEnded("unreadable", f"the stream could not be read: {type(error).__name__}")

    def _end(self, ended: inputs.SegmentEnded, *, keep_connection: bool = False) -> None:
        if self._over:
            return
        self._over = True
        if not keep_connection:
            self.detach()
        if requests := self.requests:
            ended = replace(requests.reader.close(ended), request_id=requests.request_id)
        ended = replace(
            ended,
            items=tuple(self._memory.output.items),
            detail=self._sender.redactor.text(ended.detail),
            credential=self._sender.fingerprint,
        )
        self._post(ended)
