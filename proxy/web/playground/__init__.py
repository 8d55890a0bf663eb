"""The chat page."""

from aiohttp import web


def add_routes(app: web.Application) -> None:
    """Serve the page."""
