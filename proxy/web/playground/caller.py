"""`GET /playground/caller`: who the page's user is, what she may do, and what her turns can come to."""

from aiohttp import web

from proxy.gateway.callers import Caller, digest
from proxy.turn.model import failures
from proxy.web.replies import json_reply
from proxy.web.state import caller_of


async def _role(caller: Caller) -> str:
    auth = caller.settings.auth
    if await caller.is_among(auth.operators):
        return "operator"
    return "admin" if await caller.is_among(auth.admins) else "user"


async def serve_caller(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    # Digests, because the page only compares them, and an owner's name holds the workspace's address.
    owners = [digest(owner) for owner in await caller.reached_owners()]
    limits = {"idle_timeout", "max_duration"}
    routes = {route.name: route.model_dump(include=limits) for route in caller.settings.routes if route.mode == "turns"}
    who = {"owners": owners, "name": await caller.shown_name(), "role": await _role(caller)}
    return json_reply(who | {"routes": routes, "failure_codes": sorted(failures.TABLE)})
