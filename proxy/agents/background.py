"""A Responses server with background mode. A run has a numbered log, which can be read again from any event."""

import re
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from proxy.agents import polling
from proxy.agents.interface import BrokenLogError, Fetch, Listing, Translator, frame_of
from proxy.agents.signs import Log, Signs
from proxy.agents.supervisor import ENDPOINTS, Supervisor
from proxy.protocol.model import dialect, events
from proxy.protocol.model.items import string_at
from proxy.protocol.stitch.segment import event_in
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.inputs import AgentRun
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities
from proxy.turn.views.response import endpoint_in
from proxy.upstream import addresses

_LOG = Log(
    "a Responses server with background mode",
    lambda route: f"{route.origin}/responses" if route.is_workspace else route.upstream,
    lambda upstream: run_url(upstream, f"resp_{uuid.uuid4().hex}"),
    "response",
)
# What a server may answer when it will not stream a run that it still has. With 200, it sent the Response instead.
_NO_STREAM = (200, 400, 404, 405, 410, 422, 501)


class Background(Supervisor):
    signs = Signs(ENDPOINTS, _LOG)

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
        return _NumberedLog(stitcher, self.url(turn))

    def cancel_url(self, turn: Turn, run: AgentRun) -> str:
        return run_url(self.url(turn), run.id, "/cancel")


def run_url(url: str, run_id: str, ending: str = "") -> str:
    """Where a server that starts its runs at `url` keeps one."""
    path, _, query = url.partition("?")
    base = re.sub("/invocations$", "/responses", path)
    return addresses.with_query(f"{base}/{quote(run_id, safe='')}{ending}", query)


class _NumberedLog(Translator):
    """Passes each numbered event on once, and in order. A run whose log is refused is polled instead."""

    def __init__(self, stitcher: Stitcher, url: str) -> None:
        super().__init__(stitcher)
        self._url = url
        self._is_read_again = False
        self._polls = False
        self._parser = sse.Parser()
        self._cursor: int | None = None
        self._at_cursor: Json = {}
        # The log has gone back to before the cursor, and has not come up to it again.
        self._is_behind = False

    def next_fetch(self) -> Fetch:
        assert self.run
        url = run_url(self._url, self.run.id)
        if self.needs_fetch:
            return Fetch(url, is_json=True, pause=self._next_pause() if self._polls else 0)
        self._parser = sse.Parser()
        self._is_behind = False
        self._is_read_again = True
        after = "" if self._cursor is None else f"&starting_after={self._cursor}"
        return Fetch(addresses.with_query(url, f"stream=true{after}"))

    def note_clean_end(self) -> None:
        # The log of a run that somebody cancelled has no last event.
        self.needs_fetch = self._is_read_again and not self.has_news

    def note_refusal(self, status: int) -> bool:
        if self.needs_fetch or status not in _NO_STREAM:
            return False
        self._polls = True
        self.needs_fetch = True
        return True

    def json_frames(self, result: Any) -> Iterator[bytes | Listing]:
        if self._polls:
            self.has_news = True
            yield from polling.frames_of(result if isinstance(result, dict) else {})
            return
        self.needs_fetch = False
        if isinstance(result, dict) and result.get("status") in ("cancelled", "failed"):
            cause = result.get("error") or f"the run is {result['status']} at the agent"
            yield sse.frame(jsonio.dumps({"type": "error", "error": cause}))

    def frames(self, chunk: bytes) -> Iterator[bytes]:
        for name, payload in self._parser.events(chunk):
            if self._is_new(payload):
                yield frame_of(name, payload)

    def _is_new(self, payload: bytes) -> bool:
        event = event_in(payload)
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
        self._cursor = number
        self._at_cursor = event
        self._is_behind = False
        self.has_news = True
        response = event["response"] if isinstance(event.get("response"), dict) else {}
        if self.run is None and (run_id := string_at(event, "response_id") or string_at(response, "id")):
            self.run = AgentRun(run_id)
        if event.get("type") == "response.resumed":
            self._restart()
        return True

    def _check_repeat(self, number: int, event: Json) -> None:
        self._is_behind = number != self._cursor and event.get("type") not in events.TERMINAL_TYPES
        last = self._at_cursor
        is_other = number == self._cursor and any(event.get(key) != last.get(key) for key in ("type", "delta", "item"))
        if is_other or (number != self._cursor and not self._is_behind):
            raise BrokenLogError(f"the agent sent another event as number {number}: it started again", "restarted")
