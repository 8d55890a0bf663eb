"""Asks a workspace whom a token belongs to."""

import asyncio
import contextlib
import hashlib
import re
import time
from dataclasses import dataclass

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
    # Why the workspace could not say, and in how many seconds it will be asked again.
    problem: str = ""
    retry_after: float = 0


@dataclass(frozen=True)
class _Remembered:
    answer: Answer
    confirmed_at: float
    good_until: float


class Directory:
    """Owns the workspaces' answers. It keeps a digest of each token, never the token."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._remembered: dict[bytes, _Remembered] = {}
        self._asking: dict[bytes, asyncio.Task[Answer]] = {}

    async def answer(self, workspace: Workspace, token: str) -> Answer:
        key = hashlib.sha256(ascii((workspace, token)).encode()).digest()
        last = self._remembered.get(key)
        if last and time.monotonic() < last.good_until:
            return last.answer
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
        now = time.monotonic()
        last = self._remembered.pop(key, None)
        if not answer.problem:
            new = _Remembered(answer, now, now + (_ASK_AGAIN_AFTER_FAILURE if answer.is_refused else ASK_AGAIN_AFTER))
        elif last and now - last.confirmed_at < _TRUST_THROUGH_FAILURES_FOR:
            # A workspace that is down for a moment must not part people from their running turns.
            new = _Remembered(last.answer, last.confirmed_at, now + _ASK_AGAIN_AFTER_FAILURE)
        else:
            new = _Remembered(answer, float("-inf"), now + answer.retry_after)
        self._remembered[key] = new
        if len(self._remembered) > _MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return new.answer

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
