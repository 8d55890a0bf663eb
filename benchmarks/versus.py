"""This checkout beside others, in one run: python -m benchmarks.versus ../other-checkout

To judge a trick for speed, copy the checkout, take the trick out of the copy, and name the copy here.
"""

import functools
import gc
import statistics
from pathlib import Path

import click
import uvloop

from benchmarks import paced, subjects
from benchmarks.report import print_table
from tests.support.processes import ROOT

LOADS = {
    "text": paced.only_text,
    "numbered": paced.numbered_text,
    "padded": paced.padded_text,
    "tools": paced.text_and_tools,
}


async def _compare(checkouts, load, rounds, seconds):
    starts = [functools.partial(subjects.on_sqlite, environ={"PYTHONPATH": str(each)}) for each in checkouts]
    # The checkouts take turns, so that a slow minute on the machine falls on all of them.
    samples = [[(await paced.sample(start, LOADS[load], 200, seconds)).cpu for start in starts] for _ in range(rounds)]
    rows = []
    for number, checkout in enumerate(checkouts):
        ratios = sorted(each[number] / each[0] for each in samples)
        cpu = statistics.median(each[number] for each in samples)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        rows.append([checkout.name, f"{cpu * 1e6:.1f}", f"{statistics.median(ratios):.2f}", spread])
    print_table(f"CPU for an event of `{load}`, on SQLite", ["", "µs", "Times this checkout", "Range"], rows)


@click.command()
@click.argument("others", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--load", type=click.Choice(list(LOADS)), default="text")
@click.option("--rounds", type=click.IntRange(1, 50), default=5)
@click.option("--seconds", type=click.FloatRange(0.1, 60), default=5)
def main(others, load, rounds, seconds):
    """Compare the CPU that an event costs here and in each of the OTHERS."""
    gc.disable()
    uvloop.run(_compare([ROOT, *(each.resolve() for each in others)], load, rounds, seconds))


main()
