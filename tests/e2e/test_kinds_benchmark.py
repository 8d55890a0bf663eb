import subprocess
import sys

import pytest

from benchmarks.kinds import LOADS
from tests.support.processes import ROOT


@pytest.mark.soak
@pytest.mark.timeout(400)
def test_both_parts_run_and_give_their_rows():
    command = [sys.executable, "-m", "benchmarks.kinds", "--streams", "10", "--seconds", "1", "--rounds", "1"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert all(f"\n| {name} |" in ran.stdout for name in LOADS) and ran.stdout.count("\n| kill -9") == 2
