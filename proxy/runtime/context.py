"""What every part of one running instance shares."""

import asyncio
import secrets
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from proxy.config.settings import Settings
from proxy.runtime.cluster.health import StoreHealth
from proxy.runtime.metrics import Metrics
from proxy.store import TurnStore
from proxy.turn.errors import RequestError
from proxy.upstream.client import Client
from proxy.upstream.credentials import OwnCredential

T = TypeVar("T")


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


@dataclass
class Context:
    settings: Settings
    store: TurnStore
    client: Client
    own_credentials: Mapping[str, OwnCredential | None]
    instance_id: str = field(default_factory=lambda: new_id("inst"))
    health: StoreHealth = field(default_factory=StoreHealth)
    metrics: Metrics = field(default_factory=Metrics)
    leaving: bool = False
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that belongs to the instance and not to a request. Shutdown cancels it."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def shielded(self, work: Coroutine[Any, Any, T]) -> T:
        """Finish the work even if the client that asked for it leaves."""
        task = self.spawn(work)
        # Nobody may be left to hear of a refusal.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    def require_staying(self) -> None:
        if self.leaving:
            raise RequestError("shutting_down", "This instance is shutting down. Send the request again.")
