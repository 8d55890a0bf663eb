"""One segment's bytes, on their way into the turn's log."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from proxy.agents.interface import AGENT_RESTARTED, BrokenLogError, Listing, Translator
from proxy.protocol.model.events import notice
from proxy.protocol.stitch.segment import SegmentParser, SegmentReport
from proxy.runtime.driver.agent_sender import AgentSender
from proxy.runtime.driver.catch_up import run_mark
from proxy.runtime.driver.memory import Rereading, TurnMemory
from proxy.runtime.log.turn_log import TurnLog
from proxy.turn.machine import outcomes
from proxy.turn.model import inputs
from proxy.turn.model.record import Turn
from proxy.upstream.split_tokens import SplitTokens

# With this much uncommitted, a burst is read more slowly, so that it does not pile up in memory.
_SLOW_DOWN_AT = 4 * 2**20


class SegmentReader:
    """Owns the parser and the translator. Events go straight to the log, so reading never waits on store or client."""

    def __init__(
        self,
        turn: Turn,
        sender: AgentSender,
        log: TurnLog,
        memory: TurnMemory,
        post: Callable[[inputs.Input], None],
        approved: Sequence[str] = (),
        rereading: Rereading | None = None,
    ) -> None:
        self._segment = turn.segments
        self._log = log
        self._memory = memory
        self._post = post
        self._rereading = rereading
        source = rereading.memory if rereading else memory
        self._stitcher = source.stitcher
        self.parser = SegmentParser(turn.id, source.stitcher, approved)
        self._tokens = SplitTokens(sender.redactor)
        self.parser.screen = self._tokens.screen
        self.translator = sender.agent.translator(turn, source.stitcher, source.history)
        self.needs_translation = type(self.translator).frames is not Translator.frames
        # A cycle would keep an ended turn's history until the next full collection.
        self.translator.on_restart = functools.partial(SegmentReader._note_restart, weakref.proxy(self))
        self._restarts = 0
        # The run as the log has it.
        self.run = rereading.run if rereading else None
        self.translator.run = self.run or self.translator.run
        self.report_next_event = False
        self.is_muted = False
        self.is_closed = False
        self._is_cut = False
        # Counted beside the log, which lacks the items that are history alone.
        self._received = 0
        self._trace_id: str | None = None
        self.last_bytes = self._last_event = time.monotonic()
        self._append()

    @property
    def has_overflowed(self) -> bool:
        return self._log.size > outcomes.MAX_TURN_BYTES or self._received > outcomes.MAX_TURN_BYTES

    @property
    def is_done(self) -> bool:
        """Nothing more is to be read. The machine may have closed or left the segment at any input."""
        return self.is_muted or self.parser.over or self.has_overflowed

    @property
    def is_far_ahead_of_store(self) -> bool:
        return self._log.backlog > _SLOW_DOWN_AT

    @property
    def has_more_log(self) -> bool:
        ends_here = not self._is_cut and self.translator.ends_with_connection and self.parser.complete
        return self.translator.run is not None and not (self.parser.over or ends_here)

    def progress(self) -> inputs.Progress:
        now = time.monotonic()
        parser = self.parser
        return inputs.Progress(
            now - self.last_bytes,
            now - self._last_event,
            is_ending=parser.is_ending,
            silence_expected=parser.silence_expected,
            between_steps=parser.between_steps and not self._rereading,
        )

    def take(self, frames: Iterable[bytes | Listing]) -> None:
        """Raises BrokenLogError."""
        self.last_bytes = time.monotonic()
        for frame in frames:
            if self.run is None and self.translator.run:
                self.mark_run()
            if isinstance(frame, Listing):
                self._take_listing(frame)
            else:
                self._take_frame(frame)
            if self.is_muted or self.parser.over:
                break

    def take_deltas(self, frames: bytes) -> bytes:
        """Take the first frames for as long as they need no parser, and give the rest."""
        repeat = self.parser.repeat
        needs_parser = self.report_next_event or self._rereading or self._tokens.is_holding
        if repeat is None or needs_parser or self._log.size > outcomes.MAX_TURN_BYTES:
            return frames
        deltas, rest = repeat.take(frames, self._tokens.start)
        if deltas:
            self.last_bytes = self._last_event = time.monotonic()
            self._log.append_deltas(deltas)
        return rest

    def end_of_stream(self, cut: str = "") -> inputs.SegmentEnded:
        if self.has_overflowed and not self.parser.over:
            return inputs.SegmentEnded("overflowed")
        self._is_cut = bool(cut)
        if not self.is_muted:
            self.parser.end_of_stream(cleanly=not cut)
        return inputs.SegmentEnded("stream_ended", cut)

    def mark_run(self) -> None:
        if self.run is None and self.translator.run and not self.is_closed:
            self.run = self.translator.run
            self._log.append([run_mark(self.run, self._segment)])
            self._post(inputs.RunNamed(self.run))

    def close(self, ended: inputs.SegmentEnded) -> inputs.SegmentEnded:
        """Close the open items, and say what the segment came to."""
        self.is_muted = True
        self.is_closed = True
        complete = self.parser.complete
        self.parser.read(self._tokens.release())
        report = self.parser.close()
        with contextlib.suppress(BrokenLogError):
            self._append()
        if self._rereading:
            # The stored log is further on than the agent's has come, so it is the one to close.
            if complete:
                ended = replace(ended, how="unreadable", detail="the agent's log ends before what it sent earlier")
            complete = False
            report = SegmentReport(error=report.error)
            self._memory.stitcher.close_open_items("incomplete")
            self._log.append(*self._memory.stitcher.take())
        return replace(ended, report=report, complete=complete, trace_id=self._trace_id)

    def _note_restart(self) -> None:
        self.mark_run()
        self.parser.begin_again()
        self._stitcher.events.append(notice(AGENT_RESTARTED))
        self._append()
        self._restarts += 1
        self._post(inputs.AgentRestarted(self._restarts))

    def _take_listing(self, listing: Listing) -> None:
        if self._rereading:
            # A listing cannot give the stored events again, so the segment goes on from the stored items.
            self._stitcher = self._memory.stitcher
            self.parser.take_up(self._stitcher, self._rereading.entries)
            self._rereading = None
        # The listed text has whatever was held back.
        list(self._tokens.release())
        if self.parser.take_listing(listing.items):
            self._last_event = self.last_bytes
            self._post(inputs.Progressed(self.progress(), False, self._memory.output.items))
            self._append()

    def _take_frame(self, frame: bytes) -> None:
        if not (frame := self.take_deltas(frame)):
            return
        parser = self.parser
        self._received += len(frame)
        events = parser.event_count
        items = parser.report.item_count
        parser.feed(frame)
        if parser.event_count != events:
            self._last_event = self.last_bytes
            if not events or self.report_next_event or parser.is_ending or parser.report.item_count != items:
                self._post(inputs.Progressed(self.progress(), not events, self._memory.output.items))
            self._append()

    def _append(self) -> None:
        events, entries = self._stitcher.take()
        if events:
            self._trace_id = events[-1].get("trace_id", self._trace_id)
        if self._rereading is None:
            self._log.append(events, entries)
            return
        catch_up = self._rereading.catch_up
        unseen = catch_up.unseen(events, entries)
        if catch_up.is_done:
            self._memory.become(self._rereading.memory)
            self._rereading = None
            self._log.append(*unseen)
