"""Which bearer tokens are valid, and whose they are."""

import secrets

from aiohttp import web
from cachetools import LRUCache

from proxy.simulator.wire import Refusal

CLIENT_ID = "simulator-client"
CLIENT_SECRET = "simulator-secret"
_OAUTH_TOKENS_KEPT = 10_000


def bearer_token(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return (token.strip() or None) if scheme.lower() == "bearer" else None


class Tokens:
    def __init__(self, users: dict[str, str] | None) -> None:
        self.required = users is not None
        self.users = dict(users or {})
        self.oauth: LRUCache[str, str] = LRUCache(_OAUTH_TOKENS_KEPT)

    def authenticate(self, request: web.Request) -> str | None:
        """The caller's user name, or None when tokens are not checked."""
        if not self.required:
            return None
        token = bearer_token(request)
        if token is None:
            raise Refusal("Credential was not sent or was of an unsupported type.", 401, "UNAUTHENTICATED")
        user = self.users.get(token) or self.oauth.get(token)
        if user is None:
            raise Refusal("Invalid or expired access token.", 403, "PERMISSION_DENIED")
        return user

    def grant_oauth(self) -> str:
        token = f"simulator-oauth-{secrets.token_hex(12)}"
        self.oauth[token] = CLIENT_ID
        return token

    def expire(self, token: str) -> None:
        if self.users.pop(token, None) is None and self.oauth.pop(token, None) is None:
            raise Refusal("There is no such token.", 404, "RESOURCE_DOES_NOT_EXIST")
