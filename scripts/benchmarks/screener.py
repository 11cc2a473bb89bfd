"""The CPU time of a whole `simstudy consistency` on 1,000 people and 20 items.

Give the folder of another checkout to compare with it: python scripts/benchmarks/screener.py OTHER
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import SIMSTUDY
from timing import duration

from simstudy.irt import Items, simulate_responses

JOBS = {"One group": [], "Two groups, with DIF": ["--group", "sex"]}


def write_responses(path: Path) -> None:
    rng = np.random.default_rng(1)
    locations = rng.uniform(-0.5, 1, (20, 1))
    items = Items("grm", a=rng.uniform(1.2, 2.4, 20), b=locations + np.array([0, 0.9, 1.7]))
    female = np.arange(1000) % 2 == 0
    levels = rng.normal(size=(1000, 1)) + 0.6 * np.outer(female, np.arange(20) < 3)
    answers = simulate_responses(rng, items, levels, np.arange(20))
    frame = pd.DataFrame(answers, columns=items.names).assign(sex=np.where(female, "f", "m"))
    frame.to_csv(path, index=False)


def cpu_seconds(checkout: Path, folder: Path, options: list[str]) -> float:
    command = [*SIMSTUDY, "consistency", "responses.csv", "--cut", "16", *options]
    command += ["--out", tempfile.mkdtemp(dir=folder)]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
    before = os.times()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])  # the children's user and system time


def main() -> None:
    checkouts = [Path(__file__).parents[2], *map(Path, sys.argv[1:2])]
    with tempfile.TemporaryDirectory() as folder:
        write_responses(Path(folder, "responses.csv"))
        for job, options in JOBS.items():
            # In turns, so that a change in the machine's load touches both alike.
            rounds = [
                [cpu_seconds(each.resolve(), Path(folder), options) for each in checkouts]
                for _ in range(4)
            ]
            ours, *theirs = np.min(rounds, axis=0)
            compared = "".join(f", against {duration(t)}: {ours / t:.2f} times" for t in theirs)
            print(f"{job}: {duration(ours)}{compared}", flush=True)


if __name__ == "__main__":
    main()
