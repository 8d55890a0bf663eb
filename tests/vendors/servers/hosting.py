"""Serves a vendor's application on loopback, with the settings that the test keeps in the working folder."""

import asyncio
import json
import signal
from pathlib import Path

import uvicorn


def settings():
    """Read for each run, so that one process can serve many tests."""
    return json.loads(Path("settings.json").read_text())


class PlainPostgres:
    """Takes the place of the vendor's Lakebase connection, which would ask a workspace for a password."""

    def __init__(self, **_):
        from sqlalchemy.ext.asyncio import create_async_engine

        self.engine = create_async_engine(settings()["database"].replace("postgresql:", "postgresql+psycopg:"))

    async def create_schema(self):
        """The tables go in `public`."""


class _Server(uvicorn.Server):
    async def startup(self, sockets=None):
        await super().startup(sockets)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, self._cut_connections)
        print(f"Listening on http://127.0.0.1:{self.config.port}", flush=True)

    def _cut_connections(self):
        for connection in list(self.server_state.connections):
            connection.transport.close()


def serve(app):
    _Server(uvicorn.Config(app, host="127.0.0.1", port=settings()["port"], log_level="warning")).run()
