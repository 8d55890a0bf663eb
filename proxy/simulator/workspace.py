"""What a workspace has beside its agents: tokens and OAuth, metadata, the user and chat models."""

import base64
import hashlib
import secrets
import time

from aiohttp import web
from cachetools import LRUCache

from proxy.simulator.wire import DONE, Json, Refusal, frame, json_reply

_CLIENT_ID = "simulator-client"
_CLIENT_SECRET = "simulator-secret"
_CLIENT_AUTHORIZATION = "Basic " + base64.b64encode(f"{_CLIENT_ID}:{_CLIENT_SECRET}".encode()).decode()
_OAUTH_TOKENS_KEPT = 10_000
_LISTED_ENDPOINTS = ("supervisor", "databricks-simulated-chat")
_LISTED_SPACE = {"space_id": "01f0" + "0" * 28, "title": "Regional revenue"}
_CHAT_REPLY = "Hello from the simulated chat model."


class Workspace:
    """Owns which bearer tokens are valid, and whose they are."""

    def __init__(self, users: dict[str, str] | None) -> None:
        self.checks_tokens = users is not None
        self.users = dict(users or {})
        self.oauth = LRUCache[str, str](_OAUTH_TOKENS_KEPT)

    def authenticate(self, request: web.Request) -> str | None:
        """The caller's user name, or None when tokens are not checked."""
        if not self.checks_tokens:
            return None
        token = bearer_token(request)
        if token is None:
            raise Refusal("Credential was not sent or was of an unsupported type.", 401, "UNAUTHENTICATED")
        user = self.users.get(token) or self.oauth.get(token)
        if user is None:
            raise Refusal("Invalid or expired access token.", 403, "PERMISSION_DENIED")
        return user

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/.well-known/databricks-config", _host_metadata),
            web.get("/oidc/.well-known/{name:oauth-authorization-server|openid-configuration}", _oauth_metadata),
            web.post("/oidc/v1/token", self._grant_token),
            web.get("/api/2.0/{path:.*}", self._describe),
        ]

    async def _grant_token(self, request: web.Request) -> web.Response:
        form = await request.post()
        in_form = (form.get("client_id"), form.get("client_secret")) == (_CLIENT_ID, _CLIENT_SECRET)
        if not in_form and request.headers.get("Authorization") != _CLIENT_AUTHORIZATION:
            return json_reply({"error": "invalid_client", "error_description": "Client authentication failed"}, 401)
        if form.get("grant_type") != "client_credentials":
            return json_reply({"error": "unsupported_grant_type", "error_description": "Use client_credentials"}, 400)
        token = f"simulator-oauth-{secrets.token_hex(12)}"
        self.oauth[token] = _CLIENT_ID
        return json_reply({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    async def _describe(self, request: web.Request) -> web.Response:
        user = self.authenticate(request)
        match request.rel_url.parts[3:]:
            case ["serving-endpoints"]:
                return json_reply({"endpoints": [_endpoint(name) for name in _LISTED_ENDPOINTS]})
            case ["serving-endpoints", name]:
                return json_reply(_endpoint(name))
            case ["genie", "spaces"]:
                return json_reply({"spaces": [_LISTED_SPACE]})
            case ["genie", "spaces", space_id]:
                return json_reply(_LISTED_SPACE | {"space_id": space_id})
            case ["preview", "scim", "v2", "Me"] if user:
                user_id = int.from_bytes(hashlib.sha256(user.encode()).digest()[:6])
                return json_reply({"id": str(user_id), "userName": user, "active": True})
            case ["preview", "scim", "v2", "Me"]:
                raise Refusal("This simulator has no tokens, so it knows no users.", 403, "PERMISSION_DENIED")
        raise web.HTTPNotFound


def bearer_token(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return (token.strip() or None) if scheme.lower() == "bearer" else None


def is_chat_model(endpoint: object) -> bool:
    return isinstance(endpoint, str) and endpoint.startswith("databricks-")


def chat_completion(model: str, stream: bool) -> web.Response:
    common = {"id": "chatcmpl-simulated", "created": int(time.time()), "model": model}
    message = {"role": "assistant", "content": _CHAT_REPLY}
    choice = {"index": 0, "finish_reason": "stop"}
    if stream:
        chunk = {**common, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
        return web.Response(body=frame(chunk) + DONE, content_type="text/event-stream")
    return json_reply({**common, "object": "chat.completion", "choices": [{**choice, "message": message}]})


async def _host_metadata(request: web.Request) -> web.Response:
    return json_reply({"oidc_endpoint": f"{request.url.origin()}/oidc", "workspace_id": "1234567890"})


async def _oauth_metadata(request: web.Request) -> web.Response:
    issuer = f"{request.url.origin()}/oidc"
    endpoints = {"authorization_endpoint": f"{issuer}/v1/authorize", "token_endpoint": f"{issuer}/v1/token"}
    return json_reply({"issuer": issuer, **endpoints, "grant_types_supported": ["client_credentials"]})


def _endpoint(name: str) -> Json:
    entity = {"name": f"{name}-1", "entity_name": f"main.agents.{name}", "entity_version": "1"}
    return {
        "name": name,
        "task": "llm/v1/chat" if is_chat_model(name) else "agent/v1/responses",
        "state": {"ready": "READY", "config_update": "NOT_UPDATING"},
        "config": {"config_version": 1, "served_entities": [entity]},
    }
