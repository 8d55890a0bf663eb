"""Sends a turn's requests with the right credential."""

import contextlib
from collections.abc import Mapping

from proxy.agents import agent_of
from proxy.config.route import Route
from proxy.protocol.wire import jsonio
from proxy.runtime.context import Context
from proxy.turn.model.record import Request
from proxy.upstream import addresses
from proxy.upstream.client import Reply
from proxy.upstream.credentials import OwnCredential
from proxy.upstream.headers import Credential, workspace_header
from proxy.upstream.redaction import Redactor

_FIXED_HEADERS = {"content-type": "application/json", "accept": "text/event-stream", "accept-encoding": "identity"}
_MAX_CREDENTIALS = 256
_NO_CANCEL = (405, 501)


class AgentSender:
    """Owns the caller's credential, which lives nowhere else."""

    def __init__(self, context: Context, route: Route, request: Request, credential: Credential | None) -> None:
        self._context = context
        self.redactor = Redactor()
        self.agent = agent_of(route)
        self._request = request
        self._credential = credential
        self._seen = [credential.fingerprint] if credential else []
        self._refused: Mapping[str, str] | None = None

    @property
    def _own(self) -> OwnCredential | None:
        """Looked up each time, because a reload may have replaced it."""
        return self._context.routes.find(self._request)[1]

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

    async def headers(self) -> dict[str, str]:
        refused = self._refused
        self._refused = None
        caller = self._credential or Credential()
        private = dict(caller.headers)
        if own := self._own:
            private = {name: private[name] for name in private if name not in caller.secrets} | await own.headers(
                refused
            )
        return self._request.headers | private | workspace_header(self.agent.route.workspace_id) | _FIXED_HEADERS

    async def send(self, method: str, url: str, headers: Mapping[str, str], data: bytes | None) -> Reply:
        query = self._credential.query if self._credential else ""
        url = addresses.with_query(url, query)
        self.redactor.learn(headers, url)
        return await self._context.client.send(method, url, headers, data)

    async def cancel(self, url: str) -> bool | None:
        """Whether the agent stopped, if its answer says."""
        reply = await self.send("POST", url, await self.headers() | {"accept": "application/json"}, b"{}")
        status = "cancelled"
        with contextlib.closing(reply), contextlib.suppress(ValueError, TypeError, KeyError):
            status = str(jsonio.loads(await reply.short_body())["status"])
        if 200 <= reply.status < 300 and reply.content_type != "text/html" and status.lower().startswith("cancel"):
            return True
        return False if reply.status in _NO_CANCEL else None
