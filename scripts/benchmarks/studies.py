"""Whole studies against SimDesign. R's full consistency study takes about five minutes."""

import tempfile
import time
from pathlib import Path

from commands import megabytes, simstudy, trivial_study
from timing import print_header, print_row, run_r


def r_seconds(program: str, *arguments: object) -> float | None:
    began = time.perf_counter()
    return None if run_r(program, *arguments) is None else time.perf_counter() - began


def one_more_replication(
    folder: Path, job: str, study: object, program: str, n_conditions: int, more: int, target: str
) -> None:
    """The slope between a short and a long run, each a whole process on one core."""
    short, long = (
        simstudy(folder, "run", study, "--replications", n, "--out", f"{program}{n}", one_core=True)
        for n in (1000, 1000 + more)
    )
    first, second = (r_seconds(program, n, 1) for n in (100, 1100))
    theirs = first and second and (second - first) / (1000 * n_conditions)
    ours = (long.seconds - short.seconds) / (more * n_conditions)
    print_row(job, "SimDesign", theirs, ours, target)


def main(folder: Path) -> None:
    print_header()
    job, study = "One more trivial replication, 1 core", trivial_study(folder, 100)
    one_more_replication(folder, job, study, "overhead.R", 100, 10_000, "8x")
    job = "One more t-test replication, batched, 1 core"
    one_more_replication(folder, job, "ttest", "ttest.R", 27, 200_000, "40x")

    simstudy(folder, "run", "consistency", "--replications", 1, "--out", "warm")
    runs = [simstudy(folder, "run", "consistency", "--out", f"whole{k}") for k in range(3)]
    median = sorted(run.seconds for run in runs)[1]
    theirs = r_seconds("consistency.R", 500, 2, "base")
    print_row(
        "Full consistency study with all outputs, 2 cores", "SimDesign", theirs, median, "70x"
    )
    n_files = sum(path.is_file() for path in (folder / "whole0").rglob("*"))
    peak = max(run.total_bytes for run in runs)
    print(f"\nThe consistency study: {megabytes(peak)} in all processes, {n_files} files.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
