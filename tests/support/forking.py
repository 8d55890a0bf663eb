"""Runs the real command in a child of a process that has already imported it. Importing is most of a start's cost."""

import asyncio
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import resource
import socket
import subprocess
import sys
import threading

_CONTEXT = multiprocessing.get_context("forkserver")
# With what the commands import only once they need it.
_LATE_IMPORTS = ["proxy.cli.diagnosis.examination", "proxy.simulator", "proxy.store.postgres", "rich.cells", "uvloop"]
_CONTEXT.set_forkserver_preload(["proxy.cli", *_LATE_IMPORTS, __name__])
# A child's exit status can be read only once, and starting a child reads those of the others.
_ONE_AT_A_TIME = threading.Lock()


def _run(arguments, cwd, environ, output, errors, open_files):
    from proxy.cli import main

    if open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
    os.dup2(output.fileno(), 1)
    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND) if isinstance(errors, str) else errors.fileno(), 2)
    output.close()
    sys.stdout, sys.stderr = os.fdopen(1, "w"), os.fdopen(2, "w", buffering=1, errors="backslashreplace")
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {})
    else:
        sys.argv = ["longtask-proxy", *arguments]
        main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. `errors` names the file for stderr, or is a socket.

    With `-c` first, the arguments are a script and its own, as Python takes them.
    """

    def __init__(self, arguments, cwd, environ, errors, open_files=None):
        ours, theirs = socket.socketpair()
        with ours, theirs, _ONE_AT_A_TIME:
            given = (arguments, cwd or os.getcwd(), environ, theirs, errors, open_files)
            self._child = _CONTEXT.Process(target=_run, args=given, daemon=True)
            self._child.start()
            self.stdout = ours.makefile()
        self.pid, self.kill, self.terminate = self._child.pid, self._child.kill, self._child.terminate

    def poll(self):
        with _ONE_AT_A_TIME:
            return self._child.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._child.sentinel], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("longtask-proxy", timeout)
        return self.poll()


class Command:
    """As much of asyncio's `Process` as the tests use. Make one with `running`."""

    def __init__(self, child, stdout, stderr):
        self._child = child
        self.stdout = stdout
        self.stderr = stderr
        self.send_signal = child.send_signal
        self.returncode = None

    async def communicate(self):
        written = await asyncio.gather(self.stdout.read(), self.stderr.read())
        self.returncode = await asyncio.to_thread(self._child.wait, 60)
        return written


@contextlib.asynccontextmanager
async def running(*arguments, environ):
    errors, theirs = socket.socketpair()
    with theirs:
        child = await asyncio.to_thread(Forked, list(arguments), None, environ, theirs)
    with child.stdout:
        output = socket.socket(fileno=os.dup(child.stdout.fileno()))
    (stdout, first), (stderr, second) = [await asyncio.open_connection(sock=each) for each in (output, errors)]
    with contextlib.closing(first), contextlib.closing(second):
        try:
            yield Command(child, stdout, stderr)
        finally:
            child.kill()
