"""Probes and metrics."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from proxy.turn.model.errors import RequestError
from proxy.web.replies import json_reply
from proxy.web.state import instance_of


async def healthz(request: web.Request) -> web.Response:
    return json_reply({"status": "ok"})


async def readyz(request: web.Request) -> web.Response:
    instance = instance_of(request)
    instance.require_ready()
    if not instance.settled:
        raise RequestError("instance_unhealthy", "This instance is still settling the turns of its last run.")
    return json_reply({"status": "ready"})


async def metrics(request: web.Request) -> web.Response:
    instance = instance_of(request)
    instance.metrics.start_at_zero(route.name for route in instance.settings.routes if route.mode == "turns")
    await instance.update_gauges()
    body = generate_latest(instance.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
