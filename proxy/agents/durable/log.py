"""An invocation's log and result, as a Responses stream."""

from collections.abc import Callable, Iterator
from typing import Any

from proxy.agents.durable.agent_bricks import TemplateEvents
from proxy.agents.interface import BrokenLogError, Fetch, Translator
from proxy.protocol.model.items import APPROVAL_REQUEST, call_key, text_of, type_of
from proxy.protocol.stitch.segment import MAX_NESTING
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.inputs import AgentRun
from proxy.upstream import addresses

# How far back a call or a request for approval is looked for.
RECENT_ITEMS = 200


class _CursorParser(sse.Parser):
    """Gives each event's `id:` line in the place of its name, which the data repeats."""

    def _end_line(self, line: bytes, found: list[tuple[bytes, bytes]]) -> None:
        if not line.startswith(b"event:"):
            super()._end_line(b"event:" + line[3:] if line.startswith(b"id:") else line, found)


class InvocationLog(Translator):
    """Passes each event on once. Cursors only rise: they are shared with other runs, so a gap means nothing."""

    ends_with_connection = False

    def __init__(self, stitcher: Stitcher, history: AgentHistory, run: AgentRun, url: Callable[[str], str]) -> None:
        super().__init__(stitcher)
        self.run = run
        self._history = history
        self._url = url
        self._parser = _CursorParser()
        self._cursor = -1
        self._template = TemplateEvents(run.id[:8], self._recent)
        # The calls of an attempt that crashed get no result. Those of earlier runs may.
        self._open_before = set(history.open_calls)
        self._abandoned = set[str]()
        self._has_started = False
        self._failure: Json | None = None

    def next_fetch(self) -> Fetch:
        if self.needs_fetch:
            return Fetch(self._url(""), is_json=True)
        self._parser = _CursorParser()
        return Fetch(addresses.with_query(self._url("/events"), f"after={max(0, self._cursor)}"))

    def frames(self, chunk: bytes) -> Iterator[bytes]:
        for cursor, payload in self._parser.events(chunk):
            if not cursor.isdigit():
                raise BrokenLogError("an event of the agent's log has no cursor")
            if int(cursor) > self._cursor and not self.needs_fetch:
                self._cursor = int(cursor)
                self.has_news = True
                yield from self._translated(payload)

    def json_frames(self, result: Any) -> Iterator[bytes]:
        result = result if isinstance(result, dict) else {}
        if self._failure is not None:
            yield _frame({"type": "error", "error": self._failure.get("error") or result.get("error") or "run.failed"})
            return
        if said := [text_of(item) for item in self._own_items() if type_of(item) == "message"]:
            yield from map(_frame, self._template.answer_beyond("".join(said), result.get("output")))
        else:
            only_text = bool(self._own_items())
            yield from map(_frame, self._template.of_output(result.get("output"), only_text))
        yield sse.DONE

    def _recent(self) -> list[Json]:
        return [item for item in self._history.newest(RECENT_ITEMS) if call_key(item) not in self._abandoned]

    def _translated(self, payload: bytes) -> Iterator[bytes]:
        try:
            event = jsonio.loads_within(payload, MAX_NESTING)
        except ValueError as error:
            raise BrokenLogError(f"an event is not JSON, or is nested too deeply: {error}") from None
        kind = event.get("type") if isinstance(event, dict) else None
        if kind in TemplateEvents.TYPES:
            yield from map(_frame, self._template.of_event(event))
        elif kind in ("run.started", "run.failed", "run.completed"):
            yield from map(_frame, self._template.held_results())
            yield from self._of_lifecycle(event)
        else:
            yield sse.frame(payload.replace(b"\n", b" "))

    def _of_lifecycle(self, event: Json) -> Iterator[bytes]:
        if event["type"] == "run.started":
            if self._has_started:
                self._restart()
                self._abandoned = self._history.open_calls.keys() - self._open_before
            self._has_started = True
        elif event["type"] == "run.failed":
            self._failure = event
            self.needs_fetch = True
        elif any(type_of(item) == APPROVAL_REQUEST for item in self._own_items()):
            yield sse.DONE
        else:
            self.needs_fetch = True


def _frame(event: Json) -> bytes:
    return sse.frame(jsonio.dumps(event))
