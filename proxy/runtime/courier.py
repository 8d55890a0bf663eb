"""Builds a segment's request, and sends it with the right credential."""

from collections.abc import Mapping, Sequence

from proxy.config.settings import Route
from proxy.protocol import dialect
from proxy.protocol.items import Entry
from proxy.runtime.context import Context
from proxy.turn.record import Request, Turn
from proxy.turn.response import endpoint_in
from proxy.turn.transcript import AgentHistory, Payload
from proxy.upstream import addresses
from proxy.upstream.client import Reply
from proxy.upstream.credentials import segment_headers
from proxy.upstream.headers import Credential

_FIXED_HEADERS = {"content-type": "application/json", "accept": "text/event-stream", "accept-encoding": "identity"}
_MAX_CREDENTIALS = 256


class Courier:
    __slots__ = ("_client", "_credential", "_own", "_refused", "_request", "_route", "_seen")

    def __init__(self, context: Context, route: Route, request: Request, credential: Credential | None) -> None:
        self._client = context.client
        self._own = context.own_credentials.get(route.name)
        self._route, self._request, self._credential = route, request, credential
        self._seen = [credential.fingerprint] if credential else []
        self._refused: Mapping[str, str] | None = None

    @property
    def can_send(self) -> bool:
        return self._credential is not None or not self._request.needs_caller

    @property
    def fingerprint(self) -> str:
        return self._seen[-1] if self._seen else ""

    def offer(self, shown: Credential) -> bool:
        """Take a credential that this turn has not seen before. A tab that still shows an old one undoes nothing."""
        if self._own or not shown.secrets or shown.fingerprint in self._seen:
            return False
        self._seen = [*self._seen[-_MAX_CREDENTIALS:], shown.fingerprint]
        self._credential = self._credential.renewed_by(shown) if self._credential else shown
        return True

    def may_do_better_than(self, refused: Mapping[str, str]) -> bool:
        """After a 401 or 403: the route's own credential can be refreshed, a caller's may have been replaced."""
        self._refused = refused
        if self._own:
            return True
        return self._credential is not None and not self._credential.secrets.items() <= refused.items()

    def payload(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> Payload:
        route = self._route
        body = dialect.request_body(self._request.body, route.long_task)
        named = endpoint_in(self._request.path)
        # The route was matched on the path, so `model` must not take its credential to another endpoint.
        endpoint = route.endpoint or (named if self._own else None)
        if endpoint and ("model" in body or not named):
            body["model"] = endpoint
        key = "input" if turn.segments == 1 else route.history_key
        return history.payload(body, key, additions, route.max_request_bytes, route.on_overflow)

    async def headers(self) -> dict[str, str]:
        refused, self._refused = self._refused, None
        private = await segment_headers(self._credential or Credential(), self._own, refused)
        return self._request.headers | private | _FIXED_HEADERS

    async def send(self, headers: Mapping[str, str], data: bytes) -> Reply:
        url = addresses.agent_url(self._route, self._request.path)
        query = self._credential.query if self._credential else ""
        return await self._client.send("POST", addresses.with_query(url, query), headers, data)
