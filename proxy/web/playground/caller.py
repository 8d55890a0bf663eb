"""`GET /playground/caller`: lets the page tell one user's new token from another user's."""

from aiohttp import web

from proxy.service.callers import digest
from proxy.web.replies import json_reply
from proxy.web.state import caller_of


async def serve_caller(request: web.Request) -> web.Response:
    # Digests, because the page only compares them, and an owner's name holds the workspace's address.
    caller = await caller_of(request)
    return json_reply({"owners": [digest(owner) for owner in await caller.owners()]})
