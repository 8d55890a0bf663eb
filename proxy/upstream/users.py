"""Asks a workspace whom a token belongs to."""

import asyncio
import hashlib
import time
from dataclasses import dataclass

from proxy.protocol import jsonio
from proxy.upstream.client import Client, ConnectionLostError, NotSentError

ME_PATH = "/api/2.0/preview/scim/v2/Me"
ASK_AGAIN_AFTER = 300
_ASK_AGAIN_AFTER_FAILURE = 10
_TRUST_THROUGH_FAILURES_FOR = 3600
_TIMEOUT = 5
_MAX_REMEMBERED = 10_000


@dataclass(frozen=True)
class User:
    id: str
    name: str


@dataclass(frozen=True)
class _Answer:
    user: User | None
    confirmed_at: float
    good_until: float


class Directory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[bytes, _Answer] = {}
        self._asking: dict[bytes, asyncio.Task[User | None]] = {}

    async def user_of(self, workspace: str, token: str) -> User | None:
        key = hashlib.sha256(ascii((workspace, token)).encode()).digest()
        answer = self._answers.get(key)
        if answer and time.monotonic() < answer.good_until:
            return answer.user
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._refresh(key, workspace, token))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        return await asyncio.shield(self._asking[key])

    async def _refresh(self, key: bytes, workspace: str, token: str) -> User | None:
        try:
            async with asyncio.timeout(_TIMEOUT):
                user = await self._ask(workspace, token)
            answer = _Answer(user, time.monotonic(), time.monotonic() + ASK_AGAIN_AFTER)
        except (NotSentError, ConnectionLostError, TimeoutError):
            # A workspace that is down for a moment must not part people from their running turns.
            now, last = time.monotonic(), self._answers.get(key, _Answer(None, 0, 0))
            still_trusted = now - last.confirmed_at < _TRUST_THROUGH_FAILURES_FOR
            answer = _Answer(last.user if still_trusted else None, last.confirmed_at, now + _ASK_AGAIN_AFTER_FAILURE)
        self._answers.pop(key, None)
        self._answers[key] = answer
        if len(self._answers) > _MAX_REMEMBERED:
            del self._answers[next(iter(self._answers))]
        return answer.user

    async def _ask(self, workspace: str, token: str) -> User | None:
        reply = await self._client.send("GET", workspace + ME_PATH, {"Authorization": f"Bearer {token}"})
        try:
            if reply.status == 429 or reply.status >= 500:
                raise ConnectionLostError(f"HTTP {reply.status}")
            me = jsonio.loads(await reply.short_body()) if reply.status == 200 else None
        except ValueError:
            return None
        finally:
            reply.close()
        if not isinstance(me, dict) or not (me.get("id") or me.get("userName")):
            return None
        return User(str(me.get("id") or me["userName"]), str(me.get("userName") or me["id"]))
