"""An inbox and an executor. What to do is for `turn.machine` to say."""

import asyncio
import time
from typing import Protocol

from proxy.config.route import Route
from proxy.runtime.context import Context
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.first_status import FirstStatus
from proxy.runtime.driver.memory import Rereading, TurnMemory
from proxy.runtime.driver.record_writer import RecordWriter
from proxy.runtime.driver.segment_stream import SegmentStream
from proxy.runtime.log.turn_log import TurnLog
from proxy.runtime.observers import Message, logger_of
from proxy.store.database import StoreUnavailableError
from proxy.turn.machine import table
from proxy.turn.machine.clocks import NEVER
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Credentials, Run
from proxy.upstream.headers import Credential


class Registry(Protocol):
    def remove(self, driver: "Driver", refused: inputs.DataRefused | None) -> None: ...


class Driver:
    """Owns one held turn's `run`. Everything else posts inputs, and may read `run` as a snapshot."""

    def __init__(
        self,
        context: Context,
        registry: Registry,
        route: Route,
        turn: Turn,
        log: TurnLog,
        memory: TurnMemory,
        credential: Credential | None,
        rereading: Rereading | None = None,
    ) -> None:
        self.log = log
        self.memory = memory
        self.first_status = FirstStatus()
        self._context = context
        self._registry = registry
        self._sender = AgentSender(context, route, turn.request, credential)
        self._writer = RecordWriter(context, log, memory)
        self._writing: asyncio.Task[None] | None = None
        self._inbox: list[inputs.Input] = []
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = NEVER
        # The machine's time is the wall clock's at the start, and is then never set back or ahead.
        self._clock_offset = time.time() - time.monotonic()
        self.run = Run(
            turn,
            route,
            context.settings.store.keep_turns,
            self._now(),
            self._sender.agent.abilities(turn),
            credentials=Credentials(at_hand=self._sender.can_send),
            leaving=context.leaving,
            has_deadline=context.settings.server.drain is not None,
        )
        log.holds_deltas = self.run.agent.reattaches
        self._stream = self._new_stream(rereading) if rereading else None

    @property
    def turn(self) -> Turn:
        return self.run.turn

    def post(self, event: inputs.Input) -> None:
        """Never waits and never raises. An input that a command causes is handled after the other commands."""
        self._inbox.append(event)
        if len(self._inbox) > 1:
            return
        try:
            while self._inbox and not self.log.lost:
                self._handle(self._inbox[0])
                del self._inbox[0]
        except Exception:
            # The turn is then found without a driver, and taken up again from the store.
            logger_of(self.turn).exception("driver_crashed")
            self.close()
        self._inbox.clear()

    def offer(self, credential: Credential) -> None:
        if self._sender.offer(credential):
            self.post(inputs.CredentialOffered())

    def close(self, refused: inputs.DataRefused | None = None) -> None:
        """Let go of everything. Readers who have not had the turn's end go on from the store."""
        self.log.lose()
        if self._stream:
            self._stream.detach()
        if self._writing:
            self._writing.cancel()
        if self._timer:
            self._timer.cancel()
        self._stream = self._writing = self._timer = None
        self.first_status.finish(response=self.log.feed.response)
        self._registry.remove(self, refused)

    def _handle(self, event: inputs.Input) -> None:
        self._observe(event)
        self.run, commands = table.handle(self.run, event, self._now())
        for command in commands:
            self._observe(command)
            self._execute(command)

    def _observe(self, message: Message) -> None:
        for observer in self._context.observers:
            try:
                observer(self.run, message)
            except Exception:
                logger_of(self.turn).exception("observer_crashed")

    def _execute(self, command: do.Command) -> None:
        stream = self._stream
        requests = stream.requests if stream else None
        match command:
            case do.WakeAt(due, on_event):
                self._wake_at(due)
                if requests:
                    requests.reader.report_next_event = on_event
            case do.Append(change):
                self.log.append(change.events, change.entries)
                self.memory.take_in(change)
            case do.Prepare(additions):
                self._stream = self._new_stream()
                self._stream.prepare(additions)
            case do.Send() if stream:
                stream.send()
            case do.CloseAgent(left_as) if stream:
                stream.close(left_as)
            case do.Reattach() if stream:
                stream.reattach()
            case do.Detach() if stream:
                stream.detach()
            case do.CancelAgent(agent_run):
                stream = stream or self._new_stream()
                self._context.tasks.spawn(stream.cancel(agent_run))
            case do.Commit():
                self._writing = self._context.tasks.spawn(self._commit(self.turn, command))
            case do.SendReadersToStore():
                self.log.feed.close()
            case do.AskAboutReaders():
                self._context.tasks.spawn(self._ask_about_readers())
            case do.AnswerCaller(refused_by_agent):
                self.first_status.request_id = requests.request_id if requests else None
                self.first_status.finish(requests.refusal if requests and refused_by_agent else None)
            case do.Release(refused=refused):
                self.close(refused)
            case _:
                raise ValueError(f"{type(command).__name__} cannot be carried out while {self.run.phase}")

    async def _commit(self, known: Turn, commit: do.Commit) -> None:
        result = await self._writer.commit(known, commit)
        self._writing = None
        self.post(result)

    def _new_stream(self, rereading: Rereading | None = None) -> SegmentStream:
        return SegmentStream(self.run, self._context.tasks, self._sender, self.log, self.memory, self.post, rereading)

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset

    def _wake_at(self, due: float) -> None:
        """A timer that is too early stays: the machine then just asks again."""
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = asyncio.get_running_loop().call_later(max(0.001, due - self._now()), self._timer_fired)

    def _timer_fired(self) -> None:
        self._timer_due = NEVER
        self.post(inputs.TimerFired(self._stream.progress() if self._stream else None))

    async def _ask_about_readers(self) -> None:
        try:
            ago = await self._context.store.leases.last_seen_ago(self.turn.id)
            up_for = self._context.health.up_for
        except StoreUnavailableError:
            ago = None
            up_for = 0
        self.post(inputs.ReadersReported(NEVER if ago is None else ago, up_for))
