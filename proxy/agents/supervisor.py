"""A Databricks Supervisor, or any Responses endpoint: each segment is one POST of the whole history."""

from collections.abc import Sequence

from proxy.agents.interface import Agent, SegmentRequest
from proxy.agents.signs import Catalog, Signs
from proxy.protocol.model import dialect
from proxy.protocol.model.items import Entry, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities
from proxy.turn.views.response import endpoint_in
from proxy.upstream import addresses

ENDPOINTS = Catalog(
    "/api/2.0/serving-endpoints",
    "endpoints",
    lambda each: string_at(each, "name") if string_at(each, "task").startswith("agent/") else "",
    "CAN QUERY on the endpoint",
)


class Supervisor(Agent):
    signs = Signs(ENDPOINTS)

    def abilities(self, turn: Turn) -> Abilities:
        is_long_task = (self.body(turn).get("databricks_options") or {}).get("long_task") is True
        return Abilities(asks_at_time_limit=is_long_task and self.route.on_time_limit == "continue")

    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        route = self.route
        key = "input" if turn.segments == 1 else route.history_key
        payload = history.payload(self.body(turn), key, additions, route.max_request_bytes, route.on_overflow)
        return SegmentRequest(self.url(turn), payload)

    def url(self, turn: Turn) -> str:
        return addresses.agent_url(self.route, turn.request.path)

    def long_task(self) -> dialect.LongTask:
        return self.route.long_task

    def body(self, turn: Turn) -> Json:
        """All but the history."""
        route = self.route
        body = dialect.request_body(turn.request.body, self.long_task())
        named = endpoint_in(turn.request.path)
        # The route was matched on the path, so `model` must not take its credential to another endpoint.
        endpoint = route.endpoint or (named if route.credentials != "forward" else None)
        if endpoint and ("model" in body or not named):
            body["model"] = endpoint
        return body if turn.request.store else body | {"store": False}
