"""The group size for a t-test's 80% power at three effect sizes, against SimDesign's SimSolve."""

import csv
import statistics
import tempfile
import time
from pathlib import Path

from commands import simstudy
from timing import print_header, print_row, run_r

RUNS = 3
STUDY = """
import numpy as np
from scipy import special

import simstudy

study = simstudy.Study("solve", {"d": [0.2, 0.5, 0.8]}, batch_size=200)

@study.method
def student(rng, batch_size, d, n=10):
    x, y = rng.standard_normal((2, batch_size, n))
    pooled = (x.var(axis=1, ddof=1) + y.var(axis=1, ddof=1)) / 2
    t = (y.mean(axis=1) + d - x.mean(axis=1)) / np.sqrt(2 * pooled / n)
    return {"p": 2 * special.stdtr(2 * n - 2, -np.abs(t))}

study.measure("power", simstudy.measures.rejection_rate("p", alpha=0.05))
"""
# Over 40 runs, SimSolve's relative RMSE is .0074, .0090 and .0098. This is 1.96 times their mean.
TOLERANCE = 0.017


def main(folder: Path) -> None:
    (folder / "solve.py").write_text(STUDY, encoding="utf-8")
    question = "solve solve.py n --between 10 1000 --target power=0.8"
    ours = [
        simstudy(folder, *question.split(), "--tolerance", TOLERANCE, "--seed", k, "--out", k)
        for k in range(RUNS)
    ]
    began = time.perf_counter()
    printed = run_r("solve.R", RUNS)
    theirs = printed and (time.perf_counter() - began) / RUNS
    print_header()
    job = "Three sample sizes, as a whole command with its figure"
    print_row(job, "SimSolve", theirs or None, statistics.median(r.seconds for r in ours), "7x")
    if printed:
        used = sum(int(row["replications"]) for row in csv.DictReader(printed.splitlines()))
        print(f"\nSimSolve used {used // RUNS:,} replications in a run.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
