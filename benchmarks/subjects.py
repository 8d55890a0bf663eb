"""What is measured, each as a real process in front of the agent."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.load import KEY
from tests.support import postgres
from tests.support.processes import Server, Servers, clean_environ

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_http_version 1.1; proxy_buffering off; }}
    }}
}}
"""


def _cpu_seconds(pid):
    """Of the process and its children. /proc counts in hundredths, so the exact clock is used where there is one."""
    if pid is None:
        return 0.0
    process, total = psutil.Process(pid), 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(OSError, psutil.Error):
            # This is how Linux numbers the CPU clock of another process.
            total += time.clock_gettime(~each.pid << 3 | 2) if sys.platform == "linux" else sum(each.cpu_times()[:2])
    times = process.cpu_times()
    return total + times.children_user + times.children_system


@dataclass(frozen=True)
class Subject:
    url: str
    pid: int | None = None
    database_pid: int | None = None
    front: str = "Responses"

    def cpu_seconds(self):
        return _cpu_seconds(self.pid)

    def database_cpu_seconds(self):
        return _cpu_seconds(self.database_pid)

    def resident_bytes(self):
        return psutil.Process(self.pid).memory_info().rss


@contextlib.contextmanager
def direct(upstream):
    yield Subject(upstream)


@contextlib.contextmanager
def bare_relay(upstream):
    with Server(upstream, command=[sys.executable, Path(__file__).with_name("relay.py")]) as server:
        yield Subject(server.url, server.pid)


@contextlib.contextmanager
def on_sqlite(upstream, front="Responses", **route):
    with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
        server = servers.proxy(upstream, **route)
        yield Subject(server.url, server.pid, front=front)


@contextlib.contextmanager
def on_postgres(upstream, store=None, **route):
    with postgres.Cluster() as cluster, tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
        server = servers.proxy(upstream, store={"url": cluster.url} | (store or {}), **route)
        postmaster = int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0])
        yield Subject(server.url, server.pid, postmaster)


def nginx(upstream):
    port = postgres.free_port()
    config = _NGINX.format(port=port, upstream=upstream)
    return _program(["nginx", "-e", "stderr", "-p", ".", "-c", "config"], config, port)


def litellm(upstream):
    port = postgres.free_port()
    model = {"model": "openai/agent", "api_base": upstream, "api_key": "unused"}
    # Without this, it would ask for a whole reply and make up the stream.
    entry = {"model_name": "agent", "litellm_params": model, "model_info": {"supports_native_streaming": True}}
    command = ["litellm", "--config", "config", "--host", "127.0.0.1", "--port", str(port)]
    fetched = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in fetched}
    return _program(command, json.dumps({"model_list": [entry]}), port, LITELLM_MASTER_KEY=KEY, **offline)


@contextlib.contextmanager
def _program(command, config, port, **environ):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        Path(folder, "config").write_text(config)
        with subprocess.Popen(command, cwd=folder, env=clean_environ(**environ), stdout=log, stderr=log) as process:
            try:
                give_up = time.monotonic() + 120
                while not _listens(port):
                    if process.poll() is not None or time.monotonic() > give_up:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                    time.sleep(0.05)
                yield Subject(f"http://127.0.0.1:{port}", process.pid)
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stores():
    return {"proxy, SQLite": on_sqlite} | ({"proxy, PostgreSQL": on_postgres} if postgres.programs_folder() else {})


def rivals():
    return {name: start for name, start in (("nginx", nginx), ("LiteLLM", litellm)) if shutil.which(name.lower())}
