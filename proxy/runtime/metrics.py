"""Prometheus metrics. Labels are names from the settings and fixed words, never a user's input."""

import contextlib
import time
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector

from proxy.protocol.model.usage import tokens_in
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.observers import Message
from proxy.turn.model import commands, failures, inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.model.run import Run

_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SLOW = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_TOKEN_KINDS = ("input", "output")
_REFUSAL_CODES = ("agent_rate_limited", "agent_unreachable", "agent_unavailable", "agent_access_denied")
_LIMIT_CODES = ("too_many_turns", "owner_limit_reached")


class _Registry(CollectorRegistry):
    """It has no `_created` series. The library's own switch would also take them from a program that we run in."""

    def collect(self) -> Iterator[Metric]:
        for metric in super().collect():
            metric.samples = [sample for sample in metric.samples if sample.name != f"{metric.name}_created"]
            yield metric


class Metrics:
    """Owns the registry. `observe` is the observer that feeds it."""

    def __init__(self) -> None:
        registry = self.registry = _Registry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"longtask_{name}", text, ("route", *labels), registry=registry)

        def of_hooks(name: str, text: str) -> Counter:
            return Counter(f"longtask_hooks_{name}", text, ["receiver"], registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"longtask_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, label: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"longtask_{name}_seconds", text, [label], buckets=buckets, registry=registry)

        self.turns = counter("turns", "Turns that ended or were refused, by outcome and code.", "outcome", "code")
        self.segments = counter("segments", "Requests sent to the agent, retries included.")
        self.retries = counter("retries", "Refused segments that were to be sent again.")
        self.steers = counter("steers", "Steers, by how they ended.", "outcome")
        self.tokens = counter("tokens", "Tokens that the agent reported.", "kind")
        self.starts_refused = counter("starts_refused", "Starts that the proxy refused at a limit.", "code")
        self.running = gauge("turns_running", "Turns that this instance runs.", "route")
        self.stalled = gauge("turns_stalled", "Turns on this instance that are suspected stalled.", "route")
        self.waiting = gauge("turns_waiting", "Waiting turns in the whole store. Take the max over instances.")
        self.store_up = gauge("store_up", "1 while this instance reaches its store.")
        self.hooks_sent = of_hooks("sent", "Hooks that their receiver took.")
        self.hooks_failed = of_hooks("failed", "Attempts to send a hook that failed.")
        self.hooks_dropped = of_hooks("dropped", "Hooks that were given up, for their age or the size of the backlog.")
        self.hooks_waiting = gauge("hooks_waiting", "Unsent hooks in the whole store. Take the max.", "receiver")
        self.first_event_seconds = histogram("first_event", "From a turn's start to the first event.", "route", _SLOW)
        self.gap_seconds = histogram("segment_gap", "From a segment's end to sending the next.", "route", _QUICK)
        self.store_seconds = histogram("store", "Time that the store takes to commit.", "operation", _QUICK)

    def start_at_zero(self, routes: Iterable[str]) -> None:
        """Prometheus sees no rise in a series that first appears at 1."""
        for route in routes:
            self.segments.labels(route)
            self.retries.labels(route)
            self.turns.labels(route, "completed", "")
            for side in _TOKEN_KINDS:
                self.tokens.labels(route, side)
            for code in _LIMIT_CODES:
                self.starts_refused.labels(route, code)
            for code, kind in failures.TABLE.items():
                self.turns.labels(route, kind.state, code)
            for code in _REFUSAL_CODES:
                self.turns.labels(route, "refused", code)

    @contextlib.contextmanager
    def counting_refusals(self, route: str) -> Iterator[None]:
        """Around a start. One that is refused has no turn, so no observer sees it."""
        try:
            yield
        except RequestError as error:
            if error.code in _LIMIT_CODES:
                self.starts_refused.labels(route, error.code).inc()
            raise

    def observe(self, run: Run, message: Message) -> None:
        turn = run.turn
        route = run.turn.request.route
        match message:
            case commands.Send():
                self.segments.labels(route).inc()
                if run.times.last_ended_at and turn.planned and turn.planned.attempts == 1:
                    self.gap_seconds.labels(route).observe(run.now - run.times.last_ended_at)
            case inputs.Progressed(is_first=True) if turn.segments == 1:
                began = turn.since if turn.was_queued else turn.created_at
                self.first_event_seconds.labels(route).observe(time.time() - began)
            case commands.Append(change):
                self._count_notices(route, change.events)
            case inputs.Committed(change) if run.writing and not run.writing.record_only:
                self._count_notices(route, change.events)
                self._count_tokens(route, turn.usage, change.turn.usage)
                if change.discard or change.turn.ended:
                    code = change.turn.failure.code if change.turn.failure else ""
                    self.turns.labels(route, "refused" if change.discard else change.turn.state, code).inc()

    def _count_tokens(self, route: str, before: Json, after: Json) -> None:
        """Only what a commit added to the record counts, so a turn's next holder repeats nothing."""
        for kind in _TOKEN_KINDS:
            if (added := tokens_in(after, kind) - tokens_in(before, kind)) > 0:
                self.tokens.labels(route, kind).inc(added)

    def _count_notices(self, route: str, events: Iterable[Json]) -> None:
        for event in events:
            name = event.get("longtask", {}).get("event") if event["type"] == "keepalive" else None
            if name == "retrying":
                self.retries.labels(route).inc()
            elif name in ("steer_read", "steer_withdrawn", "steer_returned"):
                self.steers.labels(route, name.removeprefix("steer_")).inc()
