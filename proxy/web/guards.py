"""Keeps web pages from using a browser to reach the proxy: the `Host` and `Origin` rules, and CORS."""

from aiohttp import web

from proxy.config.settings import Settings
from proxy.config.spellings import is_loopback
from proxy.turn.model.errors import RequestError
from proxy.web.replies import ID_HEADER, Handler
from proxy.web.state import STATE

_EXPOSED = f"{ID_HEADER}, Mcp-Session-Id, Retry-After, X-Request-Id, x-should-retry"


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _check_host(request: web.Request, settings: Settings) -> None:
    name = _host_name(request.headers.get("Host", "localhost")).lower()
    allowed = settings.server.allowed_hosts
    if (settings.on_loopback or allowed) and not (is_loopback(name) or name in allowed):
        raise RequestError("host_not_allowed", "This Host is not the proxy's. Add it to server.allowed_hosts.")


def _check_origin(request: web.Request, settings: Settings) -> None:
    origin = request.headers.get("Origin", "").lower()
    # A page cannot set X-Forwarded-Host without a preflight, which fails here first.
    own = (request.headers.get("Host", "").lower(), request.headers.get("X-Forwarded-Host", "").lower())
    host = origin.partition("://")[2]
    if origin and origin not in settings.server.cors_origins and not (host and host in own):
        raise RequestError("origin_not_allowed", "This Origin is not the proxy's. Add it to server.cors_origins.")


@web.middleware
async def host_and_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    settings = request.app[STATE].settings
    # An orchestrator probes by address.
    if settings.on_loopback or request.path not in ("/healthz", "/readyz"):
        _check_host(request, settings)
    _check_origin(request, settings)
    if request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers:
        allowed = {
            "Access-Control-Allow-Methods": "GET, POST, DELETE",
            "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204, headers=allowed)
    return await handler(request)


async def add_common_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Content-Type-Options"] = "nosniff"
    origin = request.headers.get("Origin", "")
    if origin and origin.lower() in request.app[STATE].settings.server.cors_origins:
        response.headers["Access-Control-Allow-Origin"] = origin
        response.headers["Access-Control-Expose-Headers"] = _EXPOSED
        response.headers.add("Vary", "Origin")
