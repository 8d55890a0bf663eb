"""A Responses server with background mode. A run has a numbered log, which can be read again from any event."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from proxy.agents import restarts
from proxy.agents.interface import BrokenLogError, Translator
from proxy.agents.supervisor import Supervisor
from proxy.protocol.model import dialect, events
from proxy.protocol.model.items import string_at
from proxy.protocol.stitch.segment import MAX_NESTING
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.inputs import AgentRun
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities
from proxy.turn.views.response import endpoint_in
from proxy.upstream import addresses

_ONE_DELTA = re.compile(
    rb'(?:event: response\.output_text\.delta\n)?(data: (\{"type": ?"response\.output_text\.delta",.*+)\n\n)'
)
_NUMBER = re.compile(rb'"sequence_number": ?([0-9]{1,18})[,} ]')


class Background(Supervisor):
    def abilities(self, turn: Turn) -> Abilities:
        return Abilities(reattaches=True, can_cancel=True)

    def body(self, turn: Turn) -> Json:
        # A server can only keep a log of a response that it stores.
        body = {key: value for key, value in super().body(turn).items() if key != "store"}
        if self.route.is_workspace and (name := endpoint_in(turn.request.path)):
            body["model"] = self.route.endpoint or name
        return body | {"background": True}

    def long_task(self) -> dialect.LongTask:
        """Most of these servers refuse a Supervisor's option, so it goes only if somebody asked for it."""
        return self.route.long_task if "long_task" in self.route.model_fields_set else "client"

    def url(self, turn: Turn) -> str:
        path = turn.request.path
        return addresses.agent_url(self.route, "/responses" if endpoint_in(path) else path)

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator:
        return _NumberedLog(stitcher, history)

    def log_url(self, turn: Turn, run: AgentRun) -> str:
        return run_url(self.url(turn), run.id)

    def result_url(self, turn: Turn, run: AgentRun) -> str:
        return run_url(self.url(turn), run.id)

    def cancel_url(self, turn: Turn, run: AgentRun) -> str:
        return run_url(self.url(turn), run.id, "/cancel")


def run_url(url: str, run_id: str, ending: str = "") -> str:
    """Where a server that starts its runs at `url` keeps one."""
    path, _, query = url.partition("?")
    base = re.sub("/invocations$", "/responses", path)
    return addresses.with_query(f"{base}/{quote(run_id, safe='')}{ending}", query)


class _NumberedLog(Translator):
    """Passes each numbered event on once, and in order."""

    def __init__(self, stitcher: Stitcher, history: AgentHistory) -> None:
        super().__init__(stitcher, history)
        self._parser = sse.Parser()
        self._cursor: int | None = None
        self._at_cursor = b""
        # The log has gone back to before the cursor, and has not come up to it again.
        self._is_behind = False

    def reconnect(self) -> str:
        self._parser = sse.Parser()
        self._is_behind = False
        return "stream=true" if self._cursor is None else f"stream=true&starting_after={self._cursor}"

    def frames(self, chunk: bytes) -> Iterable[bytes]:
        # Nearly every chunk is the next delta, and this spares it a second parse. Nothing is nested in it,
        # so the number is its own.
        delta = _ONE_DELTA.fullmatch(chunk)
        if delta and self._cursor is not None and self._parser.at_rest and chunk.count(b"{") == 1:
            number = _NUMBER.search(chunk)
            if number and int(number[1]) == self._cursor + 1 and b"\r" not in chunk:
                self._advance(self._cursor + 1, delta[2])
                return (delta[1],)
        return self._new_frames(chunk)

    def note_empty_log(self) -> None:
        # The log of a run that somebody cancelled has no last event.
        self.needs_result = True

    def result_frames(self, result: Any) -> Iterator[bytes]:
        self.needs_result = False
        if isinstance(result, dict) and result.get("status") in ("cancelled", "failed"):
            cause = result.get("error") or f"the run is {result['status']} at the agent"
            yield sse.frame(jsonio.dumps({"type": "error", "error": cause}))

    def _new_frames(self, chunk: bytes) -> Iterator[bytes]:
        for name, payload in self._parser.events(chunk):
            if self._is_new(payload):
                frame = sse.frame(payload.replace(b"\n", b"\ndata: "))
                # A delta goes on in one form however it came, so that the next is seen to repeat it.
                is_delta = name == b"response.output_text.delta" and _ONE_DELTA.fullmatch(frame)
                yield b"event: %b\n%b" % (name, frame) if name and not is_delta else frame

    def _is_new(self, payload: bytes) -> bool:
        event = _parsed(payload)
        number = event.get("sequence_number")
        if type(number) is not int:
            if payload == sse.DONE_PAYLOAD and self._is_behind:
                raise BrokenLogError(f"the agent's log ended before event {self._cursor}, which it had already sent")
            return True
        if self._cursor is not None and number <= self._cursor:
            self._check_repeat(number, event)
            return False
        # Servers count from 0 or from 1.
        expected = min(number, 1) if self._cursor is None else self._cursor + 1
        if number != expected:
            raise BrokenLogError(f"the agent's log skipped from event {expected - 1} to event {number}")
        self._advance(number, payload)
        response = event["response"] if isinstance(event.get("response"), dict) else {}
        if self.run is None and (run_id := string_at(event, "response_id") or string_at(response, "id")):
            self.run = AgentRun(run_id)
        if event.get("type") == "response.resumed":
            restarts.require_no_text(self._stitcher.output.items[self._first_item :])
            self.on_restart()
        return True

    def _check_repeat(self, number: int, event: Json) -> None:
        self._is_behind = number != self._cursor and event.get("type") not in events.TERMINAL_TYPES
        last = _parsed(self._at_cursor)
        is_other = number == self._cursor and any(event.get(key) != last.get(key) for key in ("type", "delta", "item"))
        if is_other or (number != self._cursor and not self._is_behind):
            raise BrokenLogError(f"the agent sent another event as number {number}: it started again", "restarted")

    def _advance(self, number: int, payload: bytes) -> None:
        self._cursor = number
        self._at_cursor = payload
        self._is_behind = False
        self.count += 1


def _parsed(payload: bytes) -> Json:
    """Whatever is not an object is for the segment's parser to judge."""
    with contextlib.suppress(ValueError):
        event: Any = jsonio.loads_within(payload, MAX_NESTING)
        if isinstance(event, dict):
            return event
    return {}
