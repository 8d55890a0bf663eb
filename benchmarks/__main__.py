"""Measures the proxy on loopback. Run from the repository's root: python -m benchmarks"""

import gc
import os
import platform
import resource
from dataclasses import dataclass

import click
import psutil
import uvloop

from benchmarks import capacity, gap, large, paced, scaling, subjects

_PACED = (paced.text, paced.numbered, paced.padded, paced.tools, paced.encrypted, paced.fronts)
PARTS = (*_PACED, gap.gap, capacity.capacity, capacity.startup, large.large, scaling.scaling)


@dataclass(frozen=True)
class Size:
    streams: int = 200
    seconds: float = 5
    rounds: int = 3
    gaps: int = 200
    open_turns: int = 8000
    silence: float = 12
    scale: float = 1


QUICK = Size(streams=10, seconds=0.5, rounds=1, gaps=3, open_turns=50, silence=0.3, scale=0.01)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([part.__name__ for part in PARTS]))
@click.option("--quick", is_flag=True, help="A tiny load, to see that it runs. Its figures mean nothing.")
def main(parts, quick):
    """Run the named parts, or all of them."""
    size = QUICK if quick else Size()
    chosen = [part for part in PARTS if not parts or part.__name__ in parts]
    files, (soft, hard) = 2 * size.open_turns + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)
    if capacity.capacity in chosen and hard != resource.RLIM_INFINITY and hard < files:
        raise click.ClickException(f"`capacity` needs {files} open files, and the hard limit is {hard}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files) if hard == resource.RLIM_INFINITY else hard, hard))
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}")
    print(f"Installed: {'; '.join(subjects.stores() | subjects.rivals())}")
    # A collection in the load's own process would be counted as the subject's delay.
    gc.disable()
    for part in chosen:
        psutil.cpu_times_percent()
        uvloop.run(part(size))
        # On a virtual machine, this is what tells a quiet run from one with busy neighbours.
        print(f"\nCPU time taken by the host: {getattr(psutil.cpu_times_percent(), 'steal', 0):.1f}%", flush=True)
        gc.collect()


main()
