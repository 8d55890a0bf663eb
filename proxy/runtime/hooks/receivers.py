"""The receivers that the settings name, each with its secret."""

import asyncio
import base64
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import standardwebhooks

from proxy import __version__
from proxy.config.settings import ConfigError, Settings
from proxy.store.outbox import Hook
from proxy.upstream.client import Client, ConnectionLostError, NotSentError
from proxy.upstream.replies import retry_after_of

ANSWER_TIMEOUT = 15
_SECRET_PREFIX = "whsec_"
_MIN_SECRET_BYTES = 24


class NotTakenError(Exception):
    def __init__(self, cause: str, retry_after: float | None = None, is_gone: bool = False) -> None:
        super().__init__(cause)
        self.is_gone = is_gone
        self.retry_after = retry_after or 0


@dataclass(frozen=True)
class Receiver:
    name: str
    url: str = field(repr=False)
    signer: standardwebhooks.Webhook = field(repr=False)

    async def post(self, client: Client, hook: Hook) -> None:
        """One attempt, signed afresh because receivers refuse an old timestamp. The answer's body is never read."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": f"longtask-proxy/{__version__}",
            "webhook-id": hook.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self.signer.sign(hook.id, now, hook.body.decode()),
        }
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                reply = await client.send("POST", self.url, headers, hook.body, decompress=False)
        except (NotSentError, ConnectionLostError, TimeoutError) as error:
            raise NotTakenError(str(error) or f"no answer in {ANSWER_TIMEOUT} s") from None
        reply.close()
        if not 200 <= reply.status < 300:
            note = ", a redirect, which is not followed" if 300 <= reply.status < 400 else ""
            raise NotTakenError(f"HTTP {reply.status}{note}", retry_after_of(reply), is_gone=reply.status == 410)


def receivers_of(settings: Settings, environ: Mapping[str, str]) -> list[Receiver]:
    """Raises ConfigError for a secret that is missing or malformed."""
    return [
        Receiver(each.receiver, each.url, _signer(environ, each.secret_env, f"webhooks[{index}].secret_env"))
        for index, each in enumerate(settings.webhooks)
    ]


def _signer(environ: Mapping[str, str], variable: str, key: str) -> standardwebhooks.Webhook:
    secret = environ.get(variable, "").strip()
    # The library skips what is not base64, and would sign with a key that no receiver has.
    with contextlib.suppress(ValueError):
        decoded = base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        if secret.startswith(_SECRET_PREFIX) and len(decoded) >= _MIN_SECRET_BYTES:
            return standardwebhooks.Webhook(decoded)
    problem = f"must be {_SECRET_PREFIX} and {_MIN_SECRET_BYTES} or more bytes in base64" if secret else "is not set"
    advice = f'make a secret with: echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"'
    raise ConfigError(f"{key}: the environment variable {variable} {problem}; {advice}")
