"""Asks a workspace whom a token belongs to."""

import asyncio
import contextlib
import hashlib
import re
from dataclasses import dataclass, replace

from cachetools import TLRUCache, TTLCache

from proxy.config.settings import Workspace
from proxy.protocol.wire import jsonio
from proxy.upstream.client import Client, ConnectionLostError, NotSentError
from proxy.upstream.headers import workspace_header
from proxy.upstream.replies import retry_after_of

ME_PATH = "/api/2.0/preview/scim/v2/Me"
ASK_AGAIN_AFTER = 300
_ASK_AGAIN_AFTER_FAILURE = 10
_TRUST_THROUGH_FAILURES_FOR = 3600
_TIMEOUT = 5
_MAX_REMEMBERED = 10_000
# Databricks answers 403 to a token that has expired, and also to a good one that may not read its user.
_BAD_TOKEN = re.compile(rb"expired|invalid (access )?token", re.IGNORECASE)


@dataclass(frozen=True)
class User:
    id: str
    name: str


@dataclass(frozen=True)
class Answer:
    """With nothing set, the workspace has no user for the token, and nothing against it."""

    user: User | None = None
    is_refused: bool = False
    is_stale: bool = False
    # Why the workspace could not say, and in how many seconds it will be asked again.
    problem: str = ""
    retry_after: float = 0


def _good_until(key: bytes, answer: Answer, now: float) -> float:
    if answer.problem:
        return now + answer.retry_after
    return now + (_ASK_AGAIN_AFTER_FAILURE if answer.is_refused or answer.is_stale else ASK_AGAIN_AFTER)


class Directory:
    """Owns the workspaces' answers. It keeps a digest of each token, never the token."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._current = TLRUCache[bytes, Answer](_MAX_REMEMBERED, _good_until)
        self._confirmed: TTLCache[bytes, Answer] = TTLCache(_MAX_REMEMBERED, _TRUST_THROUGH_FAILURES_FOR)
        self._asking: dict[bytes, asyncio.Task[Answer]] = {}

    async def answer(self, workspace: Workspace, token: str) -> Answer:
        key = hashlib.sha256(ascii((workspace, token)).encode()).digest()
        if current := self._current.get(key):
            return current
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._refresh(key, workspace, token))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        return await asyncio.shield(self._asking[key])

    async def _refresh(self, key: bytes, workspace: Workspace, token: str) -> Answer:
        try:
            async with asyncio.timeout(_TIMEOUT):
                answer = await self._ask(workspace, token)
        except (NotSentError, ConnectionLostError, TimeoutError) as error:
            answer = _unavailable(str(error) or f"no answer in {_TIMEOUT} s")
        if not answer.problem:
            self._confirmed[key] = answer
        elif last := self._confirmed.get(key):
            # A workspace that is down for a moment must not part people from their running turns.
            answer = replace(last, is_stale=True)
        self._current[key] = answer
        return answer

    async def _ask(self, workspace: Workspace, token: str) -> Answer:
        headers = {"Authorization": f"Bearer {token}", **workspace_header(workspace.id)}
        reply = await self._client.send("GET", workspace.origin + ME_PATH, headers)
        with contextlib.closing(reply):
            # A server that is no workspace may answer 501 for good.
            if reply.status in (408, 429) or (reply.status >= 500 and reply.status != 501):
                return _unavailable(f"HTTP {reply.status}", retry_after_of(reply))
            body = await reply.short_body()
        if reply.status != 200:
            return Answer(is_refused=reply.status == 401 or (reply.status == 403 and bool(_BAD_TOKEN.search(body))))
        try:
            me = jsonio.loads(body)
        except ValueError:
            return _unavailable("its answer broke off") if reply.content_type.endswith("json") else Answer()
        if not isinstance(me, dict) or not (me.get("id") or me.get("userName")):
            return Answer()
        return Answer(User(str(me.get("id") or me["userName"]), str(me.get("userName") or me["id"])))


def _unavailable(problem: str, retry_after: float | None = None) -> Answer:
    return Answer(problem=problem, retry_after=min(max(retry_after or 0, 1), _ASK_AGAIN_AFTER_FAILURE))
