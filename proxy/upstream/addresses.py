"""Where a client's path leads on a route."""

import re
from urllib.parse import quote

from proxy.config.route import Route
from proxy.config.spellings import PATH_CHARACTERS
from proxy.turn.views.response import endpoint_in

# The calls that lie under `responses` and start no turn.
SIDE_CALLS = ("compact", "input_tokens")
_INVOCATIONS = re.compile(r"(?:(?<=/serving-endpoints)/[^/]+)?/invocations$")


def agent_url(route: Route, path: str) -> str:
    if not route.is_workspace:
        return route.upstream
    if name := endpoint_in(path):
        return f"{route.origin}/serving-endpoints/{quote(route.endpoint or name, safe='')}/invocations"
    return route.origin + (path if path.startswith("/ai-gateway/") else "/serving-endpoints/responses")


def relay_url(route: Route, path: str, is_agent_call: bool, matched: bool) -> str:
    """A relayed call goes where a turn would, unless it is meant for another endpoint on the same host."""
    responses, _, call = path.rpartition("/")
    if is_agent_call and call in SIDE_CALLS:
        address, _, query = relay_url(route, responses, is_agent_call, matched).partition("?")
        return with_query(f"{_INVOCATIONS.sub('/responses', address)}/{call}", query)
    if is_agent_call and path == "/invocations" and route.is_workspace:
        path = f"/serving-endpoints/{route.endpoint}/invocations" if route.endpoint else path
    elif is_agent_call and (matched or not path.startswith(("/serving-endpoints/", "/ai-gateway/"))):
        return agent_url(route, path)
    return route.origin + quote(path, safe=PATH_CHARACTERS)


def with_query(url: str, query: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url
