"""Which bearer tokens are valid, and whose they are."""

import secrets

from aiohttp import web

from proxy.simulator.bounded import BoundedMap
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
        self._users = dict(users or {})
        self._oauth: BoundedMap[str] = BoundedMap(_OAUTH_TOKENS_KEPT)

    def authenticate(self, request: web.Request) -> str | None:
        """The caller's user name, or None when tokens are not checked."""
        if not self.required:
            return None
        token = bearer_token(request)
        if token is None:
            raise Refusal("Credential was not sent or was of an unsupported type.", 401, "UNAUTHENTICATED")
        user = self._users.get(token) or self._oauth.get(token)
        if user is None:
            raise Refusal("Invalid or expired access token.", 403, "PERMISSION_DENIED")
        return user

    def add(self, token: str, user: str) -> None:
        self._users[token] = user

    def grant_oauth(self) -> str:
        token = f"simulator-oauth-{secrets.token_hex(12)}"
        self._oauth.put(token, CLIENT_ID)
        return token

    def expire(self, token: str) -> None:
        if self._users.pop(token, None) is None and self._oauth.get(token) is None:
            raise Refusal("There is no such token.", 404, "RESOURCE_DOES_NOT_EXIST")
        self._oauth.discard(token)

    def expire_oauth(self) -> None:
        self._oauth = BoundedMap(_OAUTH_TOKENS_KEPT)
