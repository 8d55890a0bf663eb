"""What the page must know before it has a token. Anyone may read it, so it names no upstream."""

from aiohttp import web

from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.gateway.identity import KEY_HEADER
from proxy.web.replies import json_reply
from proxy.web.state import STATE


def _reaches_a_workspace(route: Route) -> bool:
    """A durable agent's address has no path either, but it is one app's."""
    return route.is_workspace and route.agent != "durable"


def _endpoint_name(route: Route, settings: Settings) -> str | None:
    """A name that reaches this route's agent, if the settings tell of one."""
    names = [route.endpoint]
    if route.match and not set(route.match) & set("*?["):
        names.append(route.match)
    if route.endpoint or not _reaches_a_workspace(route):
        # The agent is fixed, so any name that the route matches will do.
        names += [route.name, route.match and route.match.replace("*", "")]
    return next((name for name in names if name and settings.route_for(name) is route), None)


async def serve_config(request: web.Request) -> web.Response:
    state = request.app[STATE]
    settings = state.settings
    auth = state.settings.auth
    routes = [route for route in settings.routes if route.mode == "turns"]
    names = [(route, _endpoint_name(route, settings)) for route in routes]
    # Another header is one that a platform in front of the proxy fills in.
    is_typed = auth.token_header.lower() == "authorization"
    forwarding = [route for route in routes if is_typed and route.credentials == "forward"]
    return json_reply(
        {
            "prompts": list(state.prompts),
            "endpoints": [name for _, name in names if name],
            # A workspace lists its serving endpoints, and Genie agents are not among them.
            "more_endpoints": any(not name and route.agent != "genie" for route, name in names),
            "question_tools": sorted({name for route in routes for name in route.question_tools}),
            "token_header": auth.token_header,
            "needs_token": any(route.on_databricks for route in forwarding),
            "workspace_checks_token": any(map(_reaches_a_workspace, forwarding)),
            "key_header": KEY_HEADER if auth.identity == "keys" else None,
        }
    )
