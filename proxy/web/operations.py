"""Probes and metrics."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy.turn.model.errors import RequestError
from proxy.web.replies import json_reply
from proxy.web.state import service_of


async def healthz(request: web.Request) -> web.Response:
    return json_reply({"status": "ok"})


async def readyz(request: web.Request) -> web.Response:
    context = service_of(request).context
    context.require_ready()
    if not context.settled:
        raise RequestError("instance_unhealthy", "This instance is still settling the turns of its last run.")
    return json_reply({"status": "ready"})


async def metrics(request: web.Request) -> web.Response:
    service = service_of(request)
    context = service.context
    context.metrics.start_at_zero(route.name for route in context.settings.routes if route.mode == "turns")
    await service.update_gauges()
    body = generate_latest(context.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
