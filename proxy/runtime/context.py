"""What every part of one running instance shares."""

import math
import secrets
import time
from dataclasses import dataclass, field

from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.runtime.cluster.health import StoreHealth
from proxy.runtime.metrics import Metrics
from proxy.runtime.observers import Observer, write_log
from proxy.runtime.routes import RouteBook
from proxy.runtime.tasks import Tasks
from proxy.store import TurnStore
from proxy.store.database import StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.upstream.client import Client


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


@dataclass
class Context:
    # A reload replaces them, so read them here each time.
    settings: Settings
    store: TurnStore
    client: Client
    routes: RouteBook
    health: StoreHealth = field(default_factory=StoreHealth)
    metrics: Metrics = field(default_factory=Metrics)
    tasks: Tasks = field(default_factory=Tasks)
    observers: list[Observer] = field(default_factory=list)
    # The turns that a crash left behind have ended, or go on.
    settled: bool = False
    leaving_since: float | None = None

    def __post_init__(self) -> None:
        self.observers += [write_log, self.metrics.observe]

    @property
    def instance_id(self) -> str:
        return self.store.database.instance_id

    def route_of(self, turn: Turn) -> Route | None:
        """The route on which a stored turn goes on."""
        return self.routes.find(turn.request)[0]

    @property
    def leaving(self) -> bool:
        return self.leaving_since is not None

    def begin_leaving(self) -> None:
        self.leaving_since = self.leaving_since or time.time()

    def require_staying(self, work_began_at: float = math.inf) -> None:
        """A leaving instance still serves the work that began before it was to leave."""
        if self.leaving_since is not None and work_began_at > self.leaving_since:
            raise RequestError("shutting_down", "This instance is shutting down. Send the request again.")

    def require_ready(self) -> None:
        self.require_staying()
        if self.health.problem:
            raise StoreUnavailableError(self.health.problem)
        if self.tasks.problem:
            raise RequestError("instance_unhealthy", f"This instance is not well: {self.tasks.problem}.")
