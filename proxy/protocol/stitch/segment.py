"""Reads one segment: hands its items to the assembler, and notes how it ended."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from proxy.protocol.model import agent_response, calls, dialect, events, parts
from proxy.protocol.model.items import APPROVAL_REQUEST, Entry, is_item, string_at, type_of
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.model.usage import add_usage
from proxy.protocol.stitch import progress
from proxy.protocol.stitch.assembler import Assembler
from proxy.protocol.stitch.repeats import Repeat, repeat_of
from proxy.protocol.stitch.steps import Steps
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json

MAX_NESTING = 500

_PINGS = ("ping", "keepalive")
_OPENINGS = (events.CREATED, "response.queued", "response.in_progress")
_SIDE_KEYS = frozenset(("error", "error_code", *agent_response.SIDE_KEYS))
# Open Responses and OpenAI spell these differently, and the OpenAI SDKs know only their own.
_RENAMED = {f"response.reasoning.{phase}": f"response.reasoning_text.{phase}" for phase in ("delta", "done")}
# Items that some agents send as events of their own, each with a field that tells it from an event of that name.
_BARE_ITEMS = {
    **dict.fromkeys((*calls.BY_CALL_TYPE, *calls.BY_RESULT_TYPE), "call_id"),
    **{each.item_type: "id" for each in progress.BY_EVENT_TYPE.values() if each.item_type.endswith("_call")},
    **dict.fromkeys((APPROVAL_REQUEST, dialect.CHECKPOINT, "local_shell_call_output"), "id"),
    "message": "content",
    "reasoning": "summary",
}
_BARE_TYPES = frozenset((*_BARE_ITEMS, *(f"response.{kind}" for kind in calls.BY_RESULT_TYPE)))
_EVENT_KEYS = ("sequence_number", "output_index", "response_id", *agent_response.SIDE_KEYS)


@dataclass(slots=True)
class SegmentReport:
    """What a segment said beside its items."""

    checkpoint: Json | None = None
    checkpoint_output: Any = None
    error: dialect.AgentError | None = None
    malformed: str | None = None
    incomplete_reason: str | None = None
    item_count: int = 0
    unanswered: list[Entry] = field(default_factory=list)
    usage: Json = field(default_factory=dict)
    side_outputs: Json = field(default_factory=dict)
    # The agent's last terminal Response, less the fields that the proxy owns.
    agent_response: Json = field(default_factory=dict)
    suggestions: list[str] | None = None


class SegmentParser:
    """Owns the reading of one segment's bytes. The same events give the same result, however they are cut."""

    def __init__(self, turn_id: str, stitcher: Stitcher, approved: Iterable[str] = ()) -> None:
        self.report = SegmentReport()
        self.over = False
        self.event_count = 0
        # A chunk that this takes need not be fed.
        self.repeat: Repeat | None = None
        # Takes forwarded credentials out of the events before anything is made of them.
        self.screen: Callable[[list[tuple[bytes, bytes]]], Iterable[tuple[bytes, bytes]]] = iter
        self._repeat: Repeat | None = None
        self._turn_id = turn_id
        self._stitcher = stitcher
        self._parser = sse.Parser()
        self._steps = Steps(approved)
        self._saw_terminal = False
        self._is_polled = False
        self._ended_cleanly = False
        self._earlier_usage: Json = {}
        self._response_id: Any = None
        self._assembler = Assembler(stitcher, self._steps)

    @property
    def complete(self) -> bool:
        """Whether nothing is lost if the connection ends now."""
        report = self.report
        if report.error or report.malformed:
            return False
        # Some agents end a lifecycle after each model call, and then run its tools.
        is_done = self._saw_terminal and (self._ended_cleanly or not self._steps.has_open_call)
        return self.over or is_done or report.checkpoint is not None

    @property
    def is_ending(self) -> bool:
        return self.report.checkpoint is not None or self.report.error is not None

    @property
    def silence_expected(self) -> bool:
        drafts = self._stitcher.drafts.values()
        return self._steps.tool_running or any(each.item["type"].endswith(("_call", "compaction")) for each in drafts)

    @property
    def between_steps(self) -> bool:
        busy = self.over or self.report.error or self.complete or self._parser.mid_event or self._stitcher.drafts
        return not busy and self._steps.at_rest

    def feed(self, chunk: bytes) -> None:
        try:
            self.read(self.screen(self._parser.events(chunk)))
        except sse.EventTooLargeError as error:
            self.read(self.screen(error.events_before))
            if not self.over:
                self._reject(f"one event is larger than the limit of {sse.MAX_EVENT_BYTES // 2**20} MiB")
        self.repeat = self._repeat if self._repeat and self._parser.at_rest and not self.over else None

    def end_of_stream(self, cleanly: bool) -> None:
        """The last event may lack its blank line. If it was cut short, that is a lost connection."""
        self._ended_cleanly = cleanly
        if not self.over:
            self.feed(b"\r\r")
            if self.report.malformed:
                self.report.malformed = None
                self.over = False
        self.over = self.over or self.report.error is not None

    def begin_again(self) -> None:
        self._assembler.begin_again()
        self._saw_terminal = False
        self._repeat = None
        self.repeat = None

    def take_up(self, stitcher: Stitcher, stored: Iterable[Entry]) -> None:
        """Go on from what another reader made of this segment, in place of all that was fed."""
        self._stitcher = stitcher
        self._steps = Steps(())
        self._assembler = Assembler(stitcher, self._steps)
        self._assembler.take_up(with_revisions(stored))
        self._saw_terminal = False
        self.read(())

    def take_listing(self, items: list[Json]) -> bool:
        """The segment's finished items so far. Says whether there are more than were told of."""
        # The rest of a text that was cut off comes with its finished item.
        self._stitcher.fills_deltas = True
        self._is_polled = True
        self._repeat = None
        self.repeat = None
        if len(items) <= self._assembler.item_count:
            return False
        self._assembler.take_listing(items)
        self.read(())
        return True

    def close(self) -> SegmentReport:
        stitcher = self._stitcher
        report = self.report
        is_whole = self.complete and not report.incomplete_reason
        self._assembler.close(is_whole)
        report.item_count = self._assembler.item_count
        stitcher.close_open_items("completed" if is_whole else "incomplete")
        report.unanswered = list(self._steps.unanswered.values())
        report.suggestions = stitcher.suggestions
        stitcher.suggestions = None
        return report

    def _reject(self, reason: str) -> None:
        self.report.malformed = reason
        self.over = True

    def read(self, named_payloads: Iterable[tuple[bytes, bytes]]) -> None:
        try:
            for name, payload in named_payloads:
                if not self.over:
                    self._payload(name, payload)
        except parts.TooManyError as error:
            self._reject(str(error))
        self.report.item_count = self._assembler.item_count
        if event := self._assembler.checkpoint:
            self.report.checkpoint = event["item"]
            self.report.checkpoint_output = event.get(dialect.PLATFORM_OUTPUT)

    def _payload(self, name: bytes, payload: bytes) -> None:
        if self.report.error:
            self.over = True
            if isinstance(response := event_in(payload).get("response"), dict):
                self._take_response(response, is_whole=False)
            return
        if name == b"error":
            self._named_error(payload)
            return
        if payload == sse.DONE_PAYLOAD:
            self.over = True
            return
        try:
            event = jsonio.loads_within(payload, MAX_NESTING)
        except ValueError as error:
            too_deep = f"an event is nested deeper than the limit of {MAX_NESTING} levels"
            self._reject(too_deep if isinstance(error, jsonio.TooDeepError) else f"an event is not JSON: {error}")
            return
        kind = event.get("type") if type(event) is dict else None
        if kind in _PINGS:
            return
        self.event_count += 1
        repeat = self._repeat
        self._repeat = None
        if kind is None and name.startswith(b"response.") and type(event) is dict:
            kind = event["type"] = name.decode(errors="replace")
            payload = b""
        if type(kind) is not str:
            if type(event) is not dict or not self._note_side_keys(event):
                self._assembler.carry(event)
            return
        if kind in _BARE_TYPES and (finished := _as_finished(event)):
            kind = events.ITEM_DONE
            event = finished
        elif kind == "response.done":
            kind = event["type"] = "response.completed"
        if "id" in event:
            event["id"] = self._turn_id
        delta_kind = parts.BY_DELTA_TYPE.get(kind)
        if delta_kind is not None:
            self._saw_terminal = False
        if delta_kind is not None and _SIDE_KEYS.isdisjoint(event) and type(event.get("delta")) is str:
            if part := self._assembler.delta(event, delta_kind):
                self._repeat = repeat if repeat and repeat.part is part else repeat_of(name, payload, event, part)
        elif not self._note_side_keys(event) or "item" in event:
            event["type"] = _RENAMED.get(kind, kind)
            self._event(event)

    def _named_error(self, payload: bytes) -> None:
        """Under `event: error`, any data is an error."""
        self.event_count += 1
        try:
            said = jsonio.loads_within(payload, MAX_NESTING)
        except ValueError:
            said = payload.decode(errors="replace")
        if not (isinstance(said, dict) and self._note_side_keys(said)):
            self._fail(dialect.describe(said), {})

    def _fail(self, error: dialect.AgentError, response: Json) -> None:
        self.report.error = error
        self._repeat = None
        # An agent that opened a Response may close it with its next event, which then has the usage.
        self.over = bool(response) or not self._assembler.in_lifecycle
        if response:
            self._take_response(response, is_whole=False)

    def _note_side_keys(self, event: Json) -> bool:
        """Keep what rides on an event, and say whether it reports an error."""
        response = event["response"] if isinstance(event.get("response"), dict) else {}
        for carrier in (event, response):
            for key in agent_response.SIDE_KEYS:
                if carrier.get(key) is not None:
                    self.report.side_outputs[key] = carrier[key]
        # A tool that fails does not end the run. Clients would raise on the key, and the item has the cause.
        if string_at(event, "type") in progress.BY_EVENT_TYPE:
            event.pop("error", None)
        error = dialect.error_in(event)
        event.pop("error", None)
        if error:
            self._fail(error, response)
        return error is not None

    def _event(self, event: Json) -> None:
        kind = event["type"]
        assembler = self._assembler
        has_part = isinstance(event.get("part"), dict)
        if kind == events.ITEM_DONE and is_item(event.get("item")):
            self._saw_terminal = False
            assembler.item_done(event)
        elif kind == events.ITEM_ADDED and is_item(event.get("item")):
            self._saw_terminal = False
            assembler.item_added(event)
        elif kind in parts.BY_DELTA_TYPE and isinstance(event.get("delta"), str):
            assembler.delta(event, parts.BY_DELTA_TYPE[kind])
        elif kind == events.ANNOTATION and isinstance(event.get("annotation"), dict):
            assembler.annotation(event)
        elif kind in parts.PART_ADDED_TYPES and has_part:
            assembler.part_added(event)
        elif (kind in parts.PART_DONE_TYPES and has_part) or kind in parts.BY_DONE_TYPE:
            assembler.part_done(event, parts.BY_DONE_TYPE.get(kind))
        elif kind in progress.BY_EVENT_TYPE:
            assembler.progress(event, progress.BY_EVENT_TYPE[kind])
        elif kind in progress.AUDIO_TYPES:
            self._stitcher.events.append(event)
        elif kind in _OPENINGS:
            self._saw_terminal = False
            self.report.incomplete_reason = None
            if kind == events.CREATED:
                assembler.begin_lifecycle()
        elif kind in events.TERMINAL_TYPES:
            self._terminal(event)
        else:
            assembler.carry(event)

    def _terminal(self, event: Json) -> None:
        response = event["response"] if isinstance(event.get("response"), dict) else {}
        is_cut_short = event["type"] == "response.incomplete" or response.get("status") == "incomplete"
        self._take_response(response, is_whole=not is_cut_short)
        if is_cut_short:
            details = response.get("incomplete_details")
            reason = string_at(details, "reason") if isinstance(details, dict) else ""
            self.report.incomplete_reason = reason or "max_output_tokens"
        elif self._is_polled and self._ends_in_open_text():
            self._reject("the run's result lacks the text that was cut off")
        self._saw_terminal = True

    def _ends_in_open_text(self) -> bool:
        last = self._stitcher.drafts.get(len(self._stitcher.output.items) - 1)
        return last is not None and type_of(last.item) == "message" and not last.is_blank

    def _take_response(self, response: Json, is_whole: bool) -> None:
        report = self.report
        # A second terminal event of one lifecycle corrects the first, and costs nothing more.
        if not (self._saw_terminal and response.get("id") == self._response_id):
            self._earlier_usage = report.usage
            self._response_id = response.get("id")
        usage = add_usage(self._earlier_usage, response["usage"]) if response.get("usage") else report.usage
        if len(jsonio.dumps(usage)) <= agent_response.MAX_USAGE_BYTES:
            report.usage = usage
        report.agent_response = agent_response.passing_fields(response) or report.agent_response
        listed = list(filter(is_item, response["output"])) if isinstance(response.get("output"), list) else []
        self._assembler.end_lifecycle(listed if is_whole else _as_left(listed))


def event_in(payload: bytes) -> Json:
    """For a look at an event ahead of the parser, which judges whatever is not an object."""
    with contextlib.suppress(ValueError):
        if isinstance(event := jsonio.loads_within(payload, MAX_NESTING), dict):
            return event
    return {}


def _as_finished(bare: Json) -> Json | None:
    """An item that came as an event of its own, in the event that it should have had."""
    kind = bare["type"].removeprefix("response.")
    if is_item(bare.get("item")) and type_of(bare["item"]) == kind:
        return bare | {"type": events.ITEM_DONE}
    if _BARE_ITEMS[kind] not in bare and "call_id" not in bare:
        return None
    event = {key: bare.pop(key) for key in _EVENT_KEYS if key in bare}
    return {"type": events.ITEM_DONE, **event, "item": bare | {"type": kind}}


def _as_left(listed: list[Json]) -> list[Json]:
    """Of what was in progress when a Response broke off, text is kept. Half a call must not look like a call."""
    kept = (item for item in listed if item.get("status") != "in_progress" or type_of(item) == "message")
    return [item | {"status": "incomplete"} if item.get("status") == "in_progress" else item for item in kept]
