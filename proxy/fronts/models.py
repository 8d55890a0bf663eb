"""The names that clients can choose an agent by."""

from proxy.config.route import Route
from proxy.config.settings import Settings


def models_of(settings: Settings) -> dict[str, Route]:
    """Each route that runs turns, by a name that leads to it."""
    named = ((_name_of(settings, route), route) for route in settings.routes if route.mode == "turns")
    return {name: route for name, route in named if name}


def _name_of(settings: Settings, route: Route) -> str | None:
    """A pattern is no name."""
    names = (name for name in (route.match, route.endpoint, route.name) if name and not set(name) & set("*?["))
    return next((name for name in names if settings.route_for(name) is route), None)
