"""R functions and SimDesign scripts, beside R alone. Needs R with lme4 and SimDesign.

Usage: python scripts/benchmarks/r.py [lme4] [trivial] [minute]
The CPU times of the jobs on one core are for a machine that is not quiet.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir

import numpy as np
import pandas as pd
from timing import PEERS, duration, print_header, print_row

from simstudy import Study, r
from simstudy.arrays import FloatArray
from simstudy.design.foreign import close_all
from simstudy.r.process import find_rscript

N_FITS, FEW, MANY = 300, 1000, 21_000


def timed(job: Callable[[], object]) -> FloatArray:
    """Wall and CPU seconds, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        before = np.array([time.perf_counter(), sum(os.times()[:4])])
        job()
        return np.array([time.perf_counter(), sum(os.times()[:4])]) - before


def command(*words: object, replications: int | None = None) -> FloatArray:
    environment = os.environ | ({"REPLICATIONS": str(replications)} if replications else {})
    arguments = list(map(str, words))
    return timed(
        lambda: subprocess.run(arguments, env=environment, check=True, capture_output=True)
    )


def show(job: str, peer: str, theirs: FloatArray, ours: FloatArray, target: str) -> None:
    cpu = f"CPU {duration(theirs[1])} and {duration(ours[1])}"
    print_row(job, peer, theirs[0], ours[0], f"{target} ({cpu})")


def clusters(rng: np.random.Generator) -> pd.DataFrame:
    school = np.repeat(np.arange(100), 20)
    x, z, error = rng.normal(size=(3, len(school)))
    level, slope = rng.normal(size=(2, 100))[:, school]
    y = level + (0.5 + slope / 2) * x + z + error
    return pd.DataFrame({"school": pd.Categorical(school), "x": x, "z": z, "y": y})


def lme4() -> None:
    study = Study("lme4", seed=1)
    study.step(clusters)
    study.method(r.function(PEERS / "lme4.R", "fit"))
    frames = [clusters(np.random.default_rng(k)) for k in range(N_FITS)]
    bare = r.function(PEERS / "lme4.R", "bare_loop")(frames=frames)
    close_all()
    timed(lambda: study.run(2, workers=0))  # For the imports.
    few, many = (timed(lambda n=n: study.run(n, workers=0)) for n in (10, 10 + N_FITS))
    show("An lme4 fit on a pandas frame", "A bare loop", bare, (many - few) / N_FITS, "0.91x")


def trivial() -> None:
    def each_further(*words: object) -> FloatArray:
        few, many = (command(*words, replications=n) for n in (FEW, MANY))
        return (many - few) / (4 * (MANY - FEW))

    theirs = each_further(find_rscript(), PEERS / "trivial.R")
    ours = each_further(sys.executable, "-m", "simstudy", "run", PEERS / "trivial.R", "--workers=0")
    show("One more trivial replication, 1 core", "SimDesign", theirs, ours, "0.67x")


def minute() -> None:
    theirs = command(find_rscript(), PEERS / "minute.R")
    ours = command(sys.executable, "-m", "simstudy", "run", PEERS / "minute.R")
    print_row("A minute's script, default options", "SimDesign", theirs[0], ours[0], "1.7x")


if __name__ == "__main__":
    print_header()
    for job in (lme4, trivial, minute):
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job()
