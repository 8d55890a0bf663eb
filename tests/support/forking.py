"""Runs the real command in a child of a process that has already imported it. Importing is most of a start's cost."""

import multiprocessing
import multiprocessing.connection
import os
import socket
import subprocess
import sys
import threading

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["proxy.cli", __name__])
# A child's exit status can be read only once, and starting a child reads those of the others.
_ONE_AT_A_TIME = threading.Lock()


def _run(arguments, cwd, environ, output, errors):
    from proxy.cli import main

    os.dup2(output.fileno(), 1)
    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND), 2)
    output.close()
    sys.stdout, sys.stderr = os.fdopen(1, "w"), os.fdopen(2, "w", buffering=1, errors="backslashreplace")
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    sys.argv = ["longtask-proxy", *arguments]
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. `errors` names the file for stderr."""

    def __init__(self, arguments, cwd, environ, errors):
        ours, theirs = socket.socketpair()
        with ours, theirs, _ONE_AT_A_TIME:
            given = (arguments, cwd or os.getcwd(), environ, theirs, errors)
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
