"""Probes and metrics."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy.web.replies import json_reply
from proxy.web.state import service_of


async def healthz(request: web.Request) -> web.Response:
    return json_reply({"status": "ok"})


async def readyz(request: web.Request) -> web.Response:
    service_of(request).context.require_ready()
    return json_reply({"status": "ready"})


async def metrics(request: web.Request) -> web.Response:
    service = service_of(request)
    context = service.context
    context.metrics.start_at_zero(route.name for route in context.settings.routes if route.mode == "turns")
    await service.update_gauges()
    body = generate_latest(context.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
