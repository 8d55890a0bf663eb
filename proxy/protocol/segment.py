"""Reads one segment: hands its items to the stitcher, and notes how it ended."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from proxy.protocol import dialect, events, jsonio, parts, sse
from proxy.protocol.items import Entry, call_key, is_message, string_at, text_of, type_of
from proxy.protocol.jsonio import Json
from proxy.protocol.repeats import Repeat, repeat_of
from proxy.protocol.steps import Steps
from proxy.protocol.stitcher import Stitcher
from proxy.protocol.usage import add_usage

MAX_NESTING = 500

_PINGS = ("ping", "keepalive")
_OPENINGS = (events.CREATED, "response.queued", "response.in_progress")
_SIDE_KEYS = frozenset(("error", "error_code", "custom_outputs", dialect.PLATFORM_OUTPUT))
_ITEM_PROGRESS = re.compile(
    r"response\.("
    r"(function_call_arguments|custom_tool_call_input|mcp_call_arguments|code_interpreter_call_code)\.(delta|done)"
    r"|(file_search|web_search|code_interpreter|image_generation)_call"
    r"\.(in_progress|searching|interpreting|generating|partial_image|completed)"
    r"|mcp_(call|list_tools)\.(in_progress|completed|failed)"
    r")"
)
# Open Responses and OpenAI spell these differently, and the OpenAI SDKs know only their own.
_RENAMED = {f"response.reasoning.{phase}": f"response.reasoning_text.{phase}" for phase in ("delta", "done")}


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
    __slots__ = (
        "_ended_cleanly",
        "_finished",
        "_parser",
        "_repeat",
        "_saw_terminal",
        "_steps",
        "_stitcher",
        "_turn_id",
        "event_count",
        "over",
        "repeat",
        "report",
    )

    def __init__(self, turn_id: str, stitcher: Stitcher, approved: Iterable[str] = ()) -> None:
        self.report = SegmentReport()
        self.over = False
        self.event_count = 0
        # A chunk that this takes need not be fed.
        self.repeat: Repeat | None = None
        self._repeat: Repeat | None = None
        self._turn_id = turn_id
        self._stitcher = stitcher
        self._parser = sse.Parser()
        self._steps = Steps(approved)
        self._saw_terminal = self._ended_cleanly = False
        self._finished: Counter[tuple[str, str]] = Counter()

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
    def silence_expected(self) -> bool:
        drafts = self._stitcher.output.drafts.values()
        return self._steps.tool_running or any(each.item["type"].endswith(("_call", "compaction")) for each in drafts)

    @property
    def between_steps(self) -> bool:
        busy = self.over or self.complete or self._parser.mid_event or self._stitcher.output.drafts
        return not busy and self._steps.at_rest

    def feed(self, chunk: bytes) -> None:
        try:
            for payload in self._parser.feed(chunk):
                if not self.over:
                    self._payload(payload)
        except sse.EventTooLargeError:
            self._reject(f"one event is larger than the limit of {sse.MAX_EVENT_BYTES // 2**20} MiB")
        self.repeat = self._repeat if self._repeat and self._parser.at_rest and not self.over else None

    def end_of_stream(self, cleanly: bool) -> None:
        """The last event may lack its blank line. If it was cut short, that is a lost connection."""
        self._ended_cleanly = cleanly
        if not self.over:
            self.feed(b"\r\r")
            if self.report.malformed:
                self.report.malformed, self.over = None, False

    def close(self) -> SegmentReport:
        stitcher, report = self._stitcher, self.report
        report.item_count += len(stitcher.output.drafts)
        stitcher.close_open_items("completed" if self.complete and not report.incomplete_reason else "incomplete")
        report.unanswered = list(self._steps.unanswered.values())
        report.suggestions, stitcher.suggestions = stitcher.suggestions, None
        return report

    def _reject(self, reason: str) -> None:
        self.report.malformed, self.over = reason, True

    def _payload(self, payload: bytes) -> None:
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
        repeat, self._repeat = self._repeat, None
        if type(kind) is not str:
            if type(event) is not dict or not self._note_side_keys(event):
                self._stitcher.events.append(events.carried(event))
            return
        if "id" in event:
            event["id"] = self._turn_id
        delta_kind = parts.BY_DELTA_TYPE.get(kind)
        if delta_kind is not None:
            self._saw_terminal = False
        if delta_kind is not None and _SIDE_KEYS.isdisjoint(event) and type(event.get("delta")) is str:
            part = self._stitcher.delta(event, delta_kind)
            self._repeat = repeat if repeat and repeat.part is part else repeat_of(payload, event, part)
        elif not self._note_side_keys(event) or "item" in event:
            event["type"] = _RENAMED.get(kind, kind)
            self._event(event)

    def _note_side_keys(self, event: Json) -> bool:
        """Keep what rides on an event, and say whether it reports an error."""
        response = event.get("response")
        for carrier in (event, response if isinstance(response, dict) else {}):
            for key in ("custom_outputs", dialect.PLATFORM_OUTPUT):
                if carrier.get(key) is not None:
                    self.report.side_outputs[key] = carrier[key]
        error = dialect.error_in(event)
        event.pop("error", None)
        if error:
            self.report.error, self.over = error, True
            self._add_usage(response)
        return error is not None

    def _event(self, event: Json) -> None:
        kind, stitcher = event["type"], self._stitcher
        part = event.get("part")
        part_kind = parts.BY_PART_TYPE.get(string_at(part, "type")) if isinstance(part, dict) else None
        if kind in (events.ITEM_ADDED, events.ITEM_DONE) and _is_item(event.get("item")):
            self._item(event)
        elif kind in parts.BY_DELTA_TYPE and isinstance(event.get("delta"), str):
            stitcher.delta(event, parts.BY_DELTA_TYPE[kind])
        elif kind == events.ANNOTATION and isinstance(event.get("annotation"), dict) and not self._is_late(event):
            stitcher.annotation(event)
        elif kind in parts.PART_ADDED_TYPES and part_kind:
            stitcher.part_added(event, part_kind)
        elif kind in parts.PART_DONE_TYPES and part_kind:
            stitcher.part_done(event, part_kind)
        elif kind in parts.BY_DONE_TYPE:
            stitcher.part_done(event, parts.BY_DONE_TYPE[kind])
        elif kind in _OPENINGS:
            self._saw_terminal, self.report.incomplete_reason = False, None
        elif kind in events.TERMINAL_TYPES:
            self._terminal(event)
        elif _ITEM_PROGRESS.fullmatch(kind):
            stitcher.item_progress(event)
        else:
            stitcher.events.append(events.carried(event))

    def _is_late(self, annotation: Json) -> bool:
        """Clients raise on an annotation for a message that is closed."""
        is_open = self._stitcher.draft_of("message", annotation) is not None
        return not is_open and ("message", string_at(annotation, "item_id")) in self._finished

    def _item(self, event: Json) -> None:
        item = event["item"]
        kind = type_of(item)
        hidden = kind in (dialect.CHECKPOINT, dialect.CHECKPOINT_REPLY) or is_message(item, "user")
        self._saw_terminal = False
        if event["type"] == events.ITEM_ADDED:
            if not hidden:
                self._stitcher.item_added(event)
            return
        self._finished.update(_marks(item))
        if kind == dialect.CHECKPOINT:
            self.report.checkpoint = item
            self.report.checkpoint_output = event.get(dialect.PLATFORM_OUTPUT)
        elif not hidden:
            self.report.item_count += 1
            self._steps.finished(self._stitcher.item_done(event))
        elif kind == "message":
            self._stitcher.entries.append(Entry("output", None, item))

    def _terminal(self, event: Json) -> None:
        response = event["response"] if isinstance(event.get("response"), dict) else {}
        self._add_usage(response)
        listed = response.get("output")
        seen = self._finished.copy()
        for item in filter(_is_item, listed if isinstance(listed, list) else ()):
            if any(seen[mark] > 0 for mark in _marks(item)):
                seen.subtract(_marks(item))
            else:
                self._item({"type": events.ITEM_DONE, "item": item})
        if event["type"] == "response.incomplete" or response.get("status") == "incomplete":
            details = response.get("incomplete_details")
            reason = string_at(details, "reason") if isinstance(details, dict) else ""
            self.report.incomplete_reason = reason or "max_output_tokens"
        self._saw_terminal = True

    def _add_usage(self, response: Any) -> None:
        if isinstance(response, dict):
            self.report.usage = add_usage(self.report.usage, response.get("usage"))


def _is_item(value: Any) -> bool:
    return isinstance(value, dict) and bool(type_of(value))


def _marks(item: Json) -> list[tuple[str, str]]:
    """What an item is known by when a terminal event lists it again, perhaps under another id."""
    kind = type_of(item)
    content = (f"{kind} content", call_key(item) or text_of(item) or text_of({"content": item.get("summary")}))
    item_id = string_at(item, "id")
    if not item_id:
        return [content]
    return [(kind, item_id), content] if content[1] else [(kind, item_id)]
