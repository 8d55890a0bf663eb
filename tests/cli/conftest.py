import subprocess

import pytest

from tests.cli.doctoring import doctor, mock, workspace  # noqa: F401
from tests.support.processes import COMMAND, clean_environ


@pytest.fixture
def run_command(tmp_path):
    """Runs the real command to its end, in an empty folder."""

    def run(*arguments, **environ):
        ended = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=clean_environ(**environ),
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert "Traceback" not in ended.stderr, ended.stderr
        return ended

    return run
