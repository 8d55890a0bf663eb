"""Which agent a request reaches on a route. A turn and a session belong to that one, wherever the route leads later."""

import hashlib
from dataclasses import replace

from proxy.config.route import Route
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request
from proxy.turn.views.response import endpoint_in


def identity_of(route: Route, path: str, body: Json) -> str:
    """A digest, because the query of an address may hold a key."""
    # A workspace has many agents, and the request may say which.
    named = (endpoint_in(path) or string_at(body, "model")) if route.is_workspace else ""
    # What began under the caller's token must not go on under the route's own, nor the reverse.
    parts = [route.agent, route.upstream, route.workspace_id, route.endpoint or named, route.credentials == "forward"]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def bound_to(route: Route, request: Request) -> Request:
    """The request of a new turn. Continue and Resend copy theirs, which may tell of another kind of agent."""
    identity = identity_of(route, request.path, request.body)
    return replace(request, agent=route.agent, agent_identity=identity, can_cut=True, fills_deltas=False)


def leads_to_agent_of(route: Route, request: Request) -> bool:
    return route.mode == "turns" and request.agent_identity == identity_of(route, request.path, request.body)
