import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.soak
@pytest.mark.timeout(400)
def test_every_part_runs_and_gives_a_table():
    ran = subprocess.run([sys.executable, "-m", "benchmarks", "--quick"], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("\n| ---") == 8 and ran.stdout.count("\n| proxy, SQLite |") == 6


@pytest.mark.soak
def test_the_protocols_are_compared():
    command = [sys.executable, "-m", "benchmarks.protocols", "--streams=5", "--seconds=2", "--rounds=1"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "\n| Chat Completions |" in ran.stdout and "\n| WebSocket |" in ran.stdout
