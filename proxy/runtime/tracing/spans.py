"""The observer that makes spans: one for a turn, with a child for each segment and tool call.

A span is exported whole, by the instance that sees it end. Its id comes from the turn's id, so every holder of a turn
names the same parent, and a crash leaves no child without one.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context as TraceContext
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from proxy import __version__
from proxy.config.route import Route
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.observers import Message
from proxy.runtime.tracing.tool_calls import ToolCall, ToolCalls
from proxy.turn.model import commands, failures, inputs
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Run
from proxy.turn.views.segment_list import segments_of

_LONGEST_TEXT = 200


class _DerivedIds(IdGenerator):
    """Gives the ids that follow from `seed`, which is set before each span is started."""

    seed = ""

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest()[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest()[16:24])

    def _digest(self) -> bytes:
        return hashlib.sha256(ascii(self.seed).encode()).digest()


@dataclass(frozen=True)
class _Held:
    span: Span
    calls: ToolCalls


class Spans:
    """Owns the SDK's provider, and the span of each turn that this instance holds."""

    def __init__(self, endpoint: str, route_of: Callable[[Turn], Route | None]) -> None:
        own = Resource.create({"service.name": "longtask-proxy", "service.version": __version__})
        self._ids = _DerivedIds()
        self._provider = TracerProvider(
            resource=own.merge(OTELResourceDetector().detect()), id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("longtask-proxy", __version__)
        self._route_of = route_of
        self._held: dict[str, _Held] = {}

    def close(self) -> None:
        self._provider.shutdown()

    def observe(self, run: Run, message: Message) -> None:
        turn = run.turn
        if isinstance(message, inputs.Begun | inputs.Adopted):
            self._take_up(turn, message.items if isinstance(message, inputs.Adopted) else ())
        elif held := self._held.get(turn.id):
            match message:
                case inputs.Accepted():
                    held.calls.looked_at = time.time()
                case inputs.Progressed(items=items) | inputs.SegmentEnded(items=items):
                    for call in held.calls.ended_in(items, time.time()):
                        self._add_tool(held, turn, call, "tool_error" if call.failed else None)
                case inputs.Committed(change) if run.writing:
                    self._add_ended(held, turn, change)
                case commands.Release():
                    del self._held[turn.id]

    def _take_up(self, turn: Turn, items: Sequence[Json]) -> None:
        caller = TraceContextTextMapPropagator().extract(turn.request.headers, TraceContext())
        name = turn.request.route
        span = self._start(f"invoke_agent {name}", turn.id, caller, turn.created_at, SpanKind.CLIENT)
        if span.is_recording():
            calls = ToolCalls(time.time())
            # A former holder made the spans of the calls that it saw end.
            list(calls.ended_in(items, time.time()))
            self._held[turn.id] = _Held(span, calls)

    def _add_ended(self, held: _Held, before: Turn, change: Change) -> None:
        turn = change.turn
        over = turn.segments if change.discard else _segments_over(turn)
        for segment in segments_of(turn)[_segments_over(before) : over]:
            if segment["started_at"] and segment["ended_at"]:
                self._add_segment(held, turn, segment)
        if turn.ended or change.discard:
            for key in turn.never_returned:
                if call := held.calls.open.get(key):
                    self._add_tool(held, turn, call, "never_returned")
            self._end_turn(held.span, turn, is_refused=change.discard)

    def _end_turn(self, span: Span, turn: Turn, is_refused: bool) -> None:
        route = self._route_of(turn)
        code = turn.failure.code if turn.failure else None
        server = urlsplit(route.upstream) if route else None
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": turn.request.route,
            "gen_ai.response.id": turn.id,
            "gen_ai.conversation.id": turn.conversation_id,
            "gen_ai.usage.input_tokens": turn.usage.get("input_tokens"),
            "gen_ai.usage.output_tokens": turn.usage.get("output_tokens"),
            "server.address": server and server.hostname,
            "server.port": server and (server.port or (443 if server.scheme == "https" else 80)),
            "longtask.owner": turn.shown_owner,
            "longtask.state": "refused" if is_refused else turn.state,
            "longtask.segments": turn.segments,
            "longtask.stopped_by": turn.stopped_by,
        }
        # The failure's detail stays out, because an agent's error may quote the prompt.
        _end(span, attributes, None if turn.state == "cancelled" else code, time.time())

    def _add_segment(self, held: _Held, turn: Turn, segment: Json) -> None:
        parent = trace.set_span_in_context(held.span)
        usage = segment["usage"] or {}
        span = self._start("segment", f"{turn.id} segment {segment['index']}", parent, segment["started_at"])
        shown = ("index", "reason", "outcome", "attempts", "steps", "request_id", "trace_id")
        # Not under gen_ai.usage: a viewer that adds up a trace would count them twice.
        own = {key: segment[key] for key in shown} | {key: usage.get(key) for key in ("input_tokens", "output_tokens")}
        attributes = {f"longtask.segment.{key}": value for key, value in own.items()}
        error = segment["outcome"] if segment["outcome"] in failures.TABLE.keys() - {"cancelled"} else None
        _end(span, attributes | {"http.response.status_code": segment["status"]}, error, segment["ended_at"])

    def _add_tool(self, held: _Held, turn: Turn, call: ToolCall, error: str | None) -> None:
        parent = trace.set_span_in_context(held.span)
        span = self._start(f"execute_tool {call.name}", f"{turn.id} tool {call.id}", parent, call.started_at)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
        }
        _end(span, attributes, error, time.time())

    def _start(self, name: str, seed: str, parent: TraceContext, at: float, kind: SpanKind = SpanKind.INTERNAL) -> Span:
        self._ids.seed = seed
        return self._tracer.start_span(_short(name), parent, kind, start_time=int(at * 1e9))


def _segments_over(turn: Turn) -> int:
    """A segment that was refused is not over while it may be sent again."""
    return turn.segments - bool(turn.planned and turn.planned.attempts)


def _end(span: Span, attributes: dict[str, Any], error: str | None, at: float) -> None:
    # One value that protobuf cannot hold would cost the whole batch, and some of these are the agent's.
    for key, value in (attributes | {"error.type": error}).items():
        if isinstance(value, str):
            span.set_attribute(key, _short(value))
        elif type(value) is int and abs(value) < 2**63:
            span.set_attribute(key, value)
    span.set_status(StatusCode.ERROR if error else StatusCode.UNSET)
    span.end(int(at * 1e9))


def _short(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
