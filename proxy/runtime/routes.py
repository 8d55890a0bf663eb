"""The routes that an instance has served since it started, for the turns that outlive a reload."""

from collections.abc import Mapping

from proxy.config.agent_identity import leads_to_agent_of
from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.turn.model.record import Request
from proxy.upstream.credentials import OwnCredential, own_credential

_MAX_RETIRED = 1000

OwnCredentials = list[tuple[Route, OwnCredential | None]]


def own_credentials_of(settings: Settings, environ: Mapping[str, str]) -> OwnCredentials:
    """Raises ConfigError for one that cannot be had."""
    return [(route, own_credential(route, environ)) for route in settings.routes]


class RouteBook:
    """Owns the routes with their own credentials, newest first."""

    def __init__(self, routes: OwnCredentials) -> None:
        self._served = routes

    def replace(self, routes: OwnCredentials) -> None:
        current = [route for route, _ in routes]
        self._served = routes + [each for each in self._served if each[0] not in current][:_MAX_RETIRED]

    @property
    def known(self) -> list[Route]:
        return [route for route, _ in self._served]

    def find(self, request: Request) -> tuple[Route | None, OwnCredential | None]:
        """The newest version of the request's route that leads to the agent that its turn began with."""
        named = (each for each in self._served if each[0].name == request.route)
        return next((each for each in named if leads_to_agent_of(each[0], request)), (None, None))
