"""`verify`, `archive` and `describe` on a tiny study, a wide one and a large store.

Usage: python scripts/benchmarks/publishing.py
"""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from timing import best_time, duration

import simstudy

STUDY = '''
import simstudy
from simstudy import measures

study = simstudy.Study("means", {grid}, batch_size={batch_size})

@study.step
def sample(rng, n, shift, batch_size):
    """Normal values."""
    return rng.normal(shift, size=(batch_size, n))

@study.method
def mean(sample, n):
    return {{"estimate": sample.mean(axis=1), "se": sample.std(axis=1, ddof=1) / n**0.5}}

study.measure("bias", measures.bias("estimate"), truth="shift")
study.measure("coverage", measures.coverage(), truth="shift")
'''
# The levels of n and of shift, the size of a batch, and the replications.
SIZES = {
    "4 conditions": (2, 2, 10, 100),
    "10,000 conditions": (100, 100, 10, 20),
    "16 million replications": (2, 2, 10_000, 4_000_000),
}


def command(*arguments: object) -> None:
    whole = [sys.executable, "-m", "simstudy", *map(str, arguments)]
    subprocess.run(whole, check=True, capture_output=True)


def make_run(n_sizes: int, n_shifts: int, batch_size: int, replications: int) -> None:
    grid = {"n": list(range(3, 3 + n_sizes)), "shift": [k / 10 for k in range(n_shifts)]}
    Path("means.py").write_text(STUDY.format(grid=grid, batch_size=batch_size))
    command("run", "means.py", "--replications", replications, "--seed", 1, "--out", "out")


def verify() -> None:
    found = simstudy.verify("out")
    if found.verdict != "agrees":
        raise SystemExit(found)


def main() -> None:
    print("| Study | Store | `run` | `verify` | in Python | `archive` | in Python | `describe()` |")
    print("|---|---|---|---|---|---|---|---|")
    _ = simstudy.verify, simstudy.archive  # Only the commands' times include the imports.
    for name, size in SIZES.items():
        jobs = [
            partial(make_run, *size),
            partial(command, "verify", "out"),
            verify,
            partial(command, "archive", "out", "first.zip"),
            partial(simstudy.archive, "out", "second.zip"),
            lambda: str(simstudy.open("out").describe()),
        ]
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            times = [duration(best_time(job, repeats=1)) for job in jobs]
            megabytes = sum(map(os.path.getsize, Path("out/store/segments").iterdir())) / 1e6
        print(f"| {name} | {megabytes:,.2f} MB | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
