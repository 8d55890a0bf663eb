"""The routes that an instance has served since it started, for the turns that outlive a reload."""

import time
from collections import deque
from collections.abc import Mapping

from proxy.config.settings import Route, Settings
from proxy.turn.model.record import Turn
from proxy.upstream.credentials import OwnCredential, own_credential

MAX_RETIRED = 1000

OwnCredentials = Mapping[tuple[object, ...], OwnCredential | None]


def _agent_key(route: Route) -> tuple[object, ...]:
    """Which agent a route leads to, and as whom. A turn cannot go on across a change of these."""
    return route.name, route.upstream, route.workspace_id, route.endpoint, route.agent, route.mode, route.credentials


def _credential_key(route: Route) -> tuple[object, ...]:
    return *_agent_key(route), route.token_env, route.profile


def own_credentials_of(settings: Settings, environ: Mapping[str, str]) -> OwnCredentials:
    """Raises ConfigError for one that cannot be had."""
    return {_credential_key(route): own_credential(route, environ) for route in settings.routes}


class RouteBook:
    """Owns the routes' own credentials, and the routes that a reload removed or pointed elsewhere."""

    def __init__(self, settings: Settings, credentials: OwnCredentials) -> None:
        self._current = {route.name: route for route in settings.routes}
        self._credentials = dict(credentials)
        # Oldest first, each with the time until which it took new turns.
        self._retired: deque[tuple[Route, float]] = deque(maxlen=MAX_RETIRED)

    def replace(self, settings: Settings, credentials: OwnCredentials) -> None:
        staying = {_agent_key(route) for route in settings.routes}
        self._retired += [(each, time.time()) for each in self._current.values() if _agent_key(each) not in staying]
        self._current = {route.name: route for route in settings.routes}
        # One that has signed in keeps its token.
        self._credentials = {**credentials, **self._credentials}

    @property
    def known(self) -> list[Route]:
        """Every route that a stored turn may go on with."""
        return [*self._current.values(), *(route for route, _ in self._retired)]

    def route_of(self, turn: Turn) -> Route | None:
        """A turn stays with the agent that it began on. Any other change to its route applies when it is taken up."""
        name = turn.request.route
        retired = [(route, until) for route, until in self._retired if route.name == name and route.mode == "turns"]
        began_on = next((route for route, until in retired if turn.created_at <= until), None)
        current = self._current.get(name)
        if began_on and not (current and _agent_key(current) == _agent_key(began_on)):
            return began_on
        # An instance that reloads later than this one still starts turns on a removed route.
        return current or (retired[-1][0] if retired else None)

    def own_credential_of(self, route: Route) -> OwnCredential | None:
        return self._credentials.get(_credential_key(route))
