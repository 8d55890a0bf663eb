"""The metrics of webhooks, each by receiver."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge


class HookMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str) -> Counter:
            return Counter(f"longtask_hooks_{name}", text, ["receiver"], registry=registry)

        self.sent = counter("sent", "Hooks that their receiver took.")
        self.failed = counter("failed", "Attempts to send a hook that failed.")
        self.dropped = counter("dropped", "Hooks that were given up, for their age or the size of the backlog.")
        self._waiting = Gauge(
            "longtask_hooks_waiting", "Hooks in the store that are still to be sent.", ["receiver"], registry=registry
        )

    def start_at_zero(self, receiver: str) -> None:
        for metric in (self.sent, self.failed, self.dropped, self._waiting):
            metric.labels(receiver)

    def set_waiting(self, receivers: Iterable[str], counts: Mapping[str, int]) -> None:
        self._waiting.clear()
        for receiver in {*receivers, *counts}:
            self._waiting.labels(receiver).set(counts.get(receiver, 0))
