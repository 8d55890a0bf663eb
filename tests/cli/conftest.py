import subprocess
import tempfile

import pytest

from tests.cli.doctoring import doctor, mock, workspace  # noqa: F401
from tests.support.forking import Forked
from tests.support.processes import clean_environ


@pytest.fixture
def run_command(tmp_path):
    """Runs the real command to its end, in an empty folder."""

    def run(*arguments, **environ):
        with tempfile.NamedTemporaryFile("r") as errors:
            child = Forked(list(map(str, arguments)), tmp_path, clean_environ(**environ), errors.name)
            try:
                with child.stdout:
                    output = child.stdout.read()
                ended = subprocess.CompletedProcess(arguments, child.wait(90), output, errors.read())
            finally:
                child.kill()
        assert "Traceback" not in ended.stderr, ended.stderr
        return ended

    return run
