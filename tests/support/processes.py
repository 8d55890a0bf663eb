"""The real command, as a child process."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support.forking import Forked
from tests.support.ports import free_port

COMMAND = [sys.executable, "-m", "proxy.cli"]
ROOT = Path(__file__).parents[2]


def clean_environ(**extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LONGTASK_", "DATABRICKS_"))}
    return inherited | extra


def toml_of(settings):
    """Tables of plain values, and lists of such tables."""
    lines = []
    for name, tables in settings.items():
        for table in tables if isinstance(tables, list) else [tables]:
            lines.append(f"[[{name}]]" if isinstance(tables, list) else f"[{name}]")
            lines += [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    return "\n".join(lines) + "\n"


def run_forked(*arguments, cwd=None, **environ):
    """The real command, to its end."""
    with tempfile.NamedTemporaryFile("r") as errors:
        child = Forked(list(map(str, arguments)), cwd, clean_environ(**environ), errors.name)
        try:
            with child.stdout:
                output = child.stdout.read()
            ended = subprocess.CompletedProcess(arguments, child.wait(90), output, errors.read())
        finally:
            child.kill()
    assert "Traceback" not in ended.stderr, ended.stderr
    return ended


class Server:
    """Started, and listening at `url`, once the constructor returns. A forked one takes limits of `open_files`."""

    def __init__(self, *arguments, command=COMMAND, cwd=None, environ=None, forked=False, open_files=None):
        self._errors = tempfile.NamedTemporaryFile()  # noqa: SIM115
        arguments, env = list(map(str, arguments)), clean_environ(**environ or {})
        # These are read while Python starts and imports.
        if forked and not any(name.startswith(("PYTHON", "SSL_")) for name in environ or {}):
            self.process = Forked(arguments, cwd, env, self._errors.name, open_files)
        else:
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": self._errors}
            self.process = subprocess.Popen([*command, *arguments], cwd=cwd, env=env, text=True, **streams)
        self.pid = self.process.pid
        self.output = ""
        watchdog = threading.Timer(60, self.process.kill)
        watchdog.start()
        try:
            while not (address := re.search(r"http://[\w.]+:\d+", self.output)):
                line = self.process.stdout.readline()
                assert line, f"the process ended before it listened:\n{self.output}{self.log}"
                self.output += line
        finally:
            watchdog.cancel()
        self.url = address[0]

    @property
    def log(self):
        return Path(self._errors.name).read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.process.stdout.close()
        self._errors.close()


class Servers(contextlib.ExitStack):
    """Starts processes in one folder, and kills what is left of them at the end."""

    def __init__(self, folder, forked=False):
        super().__init__()
        self.folder, self._forked = Path(folder), forked

    def command(self, *arguments, environ=None):
        return self.enter_context(Server(*arguments, cwd=self.folder, environ=environ, forked=self._forked))

    def simulator(self, *arguments, pace=0):
        return self.command("simulate", "--port", 0, "--pace", pace, *arguments)

    def proxy(
        self, upstream, *, server=None, store=None, auth=None, environ=None, routes=(), webhooks=(), flags=(), **route
    ):
        """Without `store`, every proxy of one test uses the same SQLite file."""
        settings = {"server": {"port": free_port()} | (server or {}), "store": store or {}, "auth": auth or {}}
        settings |= {"routes": [{"upstream": upstream, **route}, *routes], "webhooks": list(webhooks)}
        with tempfile.NamedTemporaryFile("w", suffix=".toml", dir=self.folder, delete=False) as config:
            config.write(toml_of(settings))
        return self.command("serve", "--config", config.name, *flags, environ=environ)
