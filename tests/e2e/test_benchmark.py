import subprocess
import sys

import pytest

from benchmarks.load import FRONTS
from tests.support.processes import ROOT


@pytest.mark.soak
@pytest.mark.timeout(400)
def test_every_part_runs_and_gives_a_table():
    ran = subprocess.run([sys.executable, "-m", "benchmarks", "--quick"], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("\n| ---") == 9 and ran.stdout.count("\n| proxy, SQLite |") == 6
    assert all(f"\n| proxy, {front} |" in ran.stdout for front in FRONTS)
