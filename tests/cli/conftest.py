import functools

import pytest

from tests.cli.doctoring import doctor, mock, workspace  # noqa: F401
from tests.support.processes import run_forked


@pytest.fixture
def run_command(tmp_path):
    """Runs the real command to its end, in an empty folder."""
    return functools.partial(run_forked, cwd=tmp_path)
