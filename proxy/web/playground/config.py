"""What the page must know before it has a token. Anyone may read it, so it names no upstream."""

from aiohttp import web

from proxy.config.settings import Route, Settings
from proxy.web.identity import KEY_HEADER
from proxy.web.replies import json_reply
from proxy.web.state import STATE


def _endpoint_name(route: Route, settings: Settings) -> str | None:
    """A name that reaches this route's agent, if the settings tell of one."""
    names = [route.endpoint]
    if route.match and not set(route.match) & set("*?["):
        names.append(route.match)
    if route.endpoint or not route.is_workspace:
        # The agent is fixed, so any name that the route matches will do.
        names += [route.name, route.match and route.match.replace("*", "")]
    return next((name for name in names if name and settings.route_for(name) is route), None)


async def serve_config(request: web.Request) -> web.Response:
    state = request.app[STATE]
    settings, auth = state.settings, state.settings.auth
    routes = [route for route in settings.routes if route.mode == "turns"]
    names = [_endpoint_name(route, settings) for route in routes]
    # Another header is one that a platform in front of the proxy fills in.
    is_typed = auth.token_header.lower() == "authorization"
    forwarding = [route for route in routes if is_typed and route.credentials == "forward"]
    return json_reply(
        {
            "prompts": list(state.prompts),
            "endpoints": [name for name in names if name],
            "more_endpoints": None in names,
            "question_tools": sorted({name for route in routes for name in route.question_tools}),
            "token_header": auth.token_header,
            "needs_token": any(route.on_databricks for route in forwarding),
            "workspace_checks_token": any(route.is_workspace for route in forwarding),
            "key_header": KEY_HEADER if auth.identity == "keys" else None,
        }
    )
