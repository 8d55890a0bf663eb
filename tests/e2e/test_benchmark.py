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
    assert ran.stdout.count("\n| ---") == 11 and ran.stdout.count("\n| proxy, SQLite |") == 9
    assert all(f"\n| proxy, {front} |" in ran.stdout for front in FRONTS)


@pytest.mark.soak
@pytest.mark.timeout(400)
@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("command", "row", "count"),
    [("conversations --quick", "`conversation`, 3 tool steps", 2), ("fleet --users 4 --seconds 0 --idle 0.3", "4", 2)],
)
def test_a_benchmark_of_its_own_runs_and_gives_its_tables(command, row, count):
    arguments = f"-m benchmarks.{command}".split()
    ran = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count(f"\n| {row} |") == count
