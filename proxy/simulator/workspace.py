"""The other calls that clients make to a workspace: OAuth, endpoint metadata, the user and chat models."""

import base64
import hashlib
import time

from aiohttp import web

from proxy.simulator.tokens import CLIENT_ID, CLIENT_SECRET, Tokens
from proxy.simulator.wire import DONE, Json, Refusal, frame

_LISTED_ENDPOINTS = ("supervisor", "databricks-simulated-chat")
_CHAT_REPLY = "Hello from the simulated chat model."
_CLIENT_AUTHORIZATION = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()


def is_chat_model(endpoint: object) -> bool:
    return isinstance(endpoint, str) and endpoint.startswith("databricks-")


def chat_completion(model: str, stream: bool) -> web.Response:
    common = {"id": "chatcmpl-simulated", "created": int(time.time()), "model": model}
    message = {"role": "assistant", "content": _CHAT_REPLY}
    choice = {"index": 0, "finish_reason": "stop"}
    if stream:
        chunk = {**common, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
        return web.Response(body=frame(chunk) + DONE, content_type="text/event-stream")
    return web.json_response({**common, "object": "chat.completion", "choices": [{**choice, "message": message}]})


class Workspace:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/.well-known/databricks-config", self._host_metadata),
            web.get("/oidc/.well-known/oauth-authorization-server", self._oauth_metadata),
            web.get("/oidc/.well-known/openid-configuration", self._oauth_metadata),
            web.post("/oidc/v1/token", self._grant_token),
            web.get("/api/2.0/serving-endpoints", self._list_endpoints),
            web.get("/api/2.0/serving-endpoints/{name}", self._get_endpoint),
            web.get("/api/2.0/preview/scim/v2/Me", self._me),
        ]

    async def _host_metadata(self, request: web.Request) -> web.Response:
        return web.json_response({"oidc_endpoint": _issuer(request), "workspace_id": "1234567890"})

    async def _oauth_metadata(self, request: web.Request) -> web.Response:
        issuer = _issuer(request)
        return web.json_response(
            {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/v1/authorize",
                "token_endpoint": f"{issuer}/v1/token",
                "grant_types_supported": ["client_credentials"],
            }
        )

    async def _grant_token(self, request: web.Request) -> web.Response:
        form = await request.post()
        in_form = (form.get("client_id"), form.get("client_secret")) == (CLIENT_ID, CLIENT_SECRET)
        if not in_form and request.headers.get("Authorization") != _CLIENT_AUTHORIZATION:
            return _oauth_error(401, "invalid_client", "Client authentication failed")
        if form.get("grant_type") != "client_credentials":
            return _oauth_error(400, "unsupported_grant_type", "Only client_credentials is simulated")
        token = self._tokens.grant_oauth()
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    async def _list_endpoints(self, request: web.Request) -> web.Response:
        self._tokens.authenticate(request)
        return web.json_response({"endpoints": [_endpoint(name) for name in _LISTED_ENDPOINTS]})

    async def _get_endpoint(self, request: web.Request) -> web.Response:
        self._tokens.authenticate(request)
        return web.json_response(_endpoint(request.match_info["name"]))

    async def _me(self, request: web.Request) -> web.Response:
        user = self._tokens.authenticate(request)
        if user is None:
            raise Refusal("This simulator was started without tokens, so it knows no users.", 403, "PERMISSION_DENIED")
        user_id = int.from_bytes(hashlib.sha256(user.encode()).digest()[:6])
        return web.json_response({"id": str(user_id), "userName": user, "active": True})


def _issuer(request: web.Request) -> str:
    return f"{request.scheme}://{request.host}/oidc"


def _oauth_error(status: int, error: str, description: str) -> web.Response:
    return web.json_response({"error": error, "error_description": description}, status=status)


def _endpoint(name: str) -> Json:
    return {
        "name": name,
        "task": "llm/v1/chat" if is_chat_model(name) else "agent/v1/responses",
        "state": {"ready": "READY", "config_update": "NOT_UPDATING"},
        "config": {
            "config_version": 1,
            "served_entities": [{"name": f"{name}-1", "entity_name": f"main.agents.{name}", "entity_version": "1"}],
        },
    }
