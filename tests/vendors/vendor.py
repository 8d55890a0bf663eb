"""A vendor's own agent server, as a child process on loopback."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

from tests.support.postgres import free_port
from tests.support.processes import ROOT, Server

# The servers can run in another environment than the tests.
PYTHON = os.environ.get("VENDOR_PYTHON", sys.executable)


class Vendor:
    """Owns the process of `servers/NAME.py`, whose address stays the same through a restart.

    `database` is a PostgreSQL URL. `quick` shortens the server's polling and its wait before it recovers a run.
    """

    def __init__(self, name, database=None, quick=True):
        self._name = name
        self._fixed = {"port": free_port(), "database": database, "quick": quick}
        self._folder = tempfile.TemporaryDirectory(prefix="longtask-vendor-")
        self.url = f"http://127.0.0.1:{self._fixed['port']}"
        self.server = None
        self.answer_by_itself()

    def answer_by_itself(self, style="template"):
        """The styles are `template`, `responses` and `output`. LongRunningAgentServer has only Responses events."""
        self._set(source="own", style=style)

    def relay_to(self, agent):
        """Each run becomes a call to this scripted Agent, and emits the events that the test sends."""
        self._set(source="remote", url=agent.url)

    def play(self, simulator, style="template", **options):
        """Each run plays a task of this simulator, whose record counts its runs and tool runs."""
        self._set(source="simulator", url=simulator.url, style=style, options=options)

    def cut_connections(self):
        self.server.signal(signal.SIGUSR1)

    def crash(self):
        if self.server is not None:
            self.server.__exit__()
            self.server = None

    def start(self):
        """Does nothing if it runs already."""
        if self.server is not None:
            return
        environ = {
            "PYTHONPATH": str(ROOT),
            # With a host and a way to sign in, databricks-sdk looks for no others.
            "DATABRICKS_HOST": self.url,
            "DATABRICKS_AUTH_TYPE": "pat",
            "DATABRICKS_TOKEN": "none",
            "DATABRICKS_CONFIG_FILE": os.devnull,
            "DO_NOT_TRACK": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_TRACKING_URI": f"file://{self._folder.name}/mlruns",
            "OTEL_SDK_DISABLED": "true",
        }
        command = [PYTHON, "-m", f"tests.vendors.servers.{self._name}"]
        self.server = Server(command=command, cwd=self._folder.name, environ=environ)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.crash()
        self._folder.cleanup()

    def _set(self, **handler):
        draft = Path(self._folder.name, "draft.json")
        draft.write_text(json.dumps(self._fixed | handler))
        draft.replace(draft.with_name("settings.json"))
