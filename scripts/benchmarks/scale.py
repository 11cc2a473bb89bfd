"""How time and memory grow with a study's size. It writes 5 GB to the temporary folder."""

import subprocess
import sys
import tempfile
from pathlib import Path

from commands import SIMSTUDY, Usage, megabytes, simstudy, trivial_study
from timing import best_time, duration

WIDE = """
import simstudy
from simstudy import measures

study = simstudy.Study("wide", grid={"k": range(%d)}, batch_size=500, seed=1)

@study.method(dims={"x": "element"})
def draw(rng, batch_size, k):
    return {"x": rng.random((batch_size, 1000))}

study.measure("mean", measures.mean("x"))
study.measure("sd", measures.empirical_sd("x"))
"""
UNEQUAL = """
import simstudy

study = simstudy.Study("unequal", grid={"n": [10**3, 10**4, 10**5, 10**6]}, seed=1)

@study.method
def middle(rng, n):
    return {"median": sorted(rng.random(n // 10).tolist())[n // 20]}
"""


def show(job: str, usage: Usage) -> None:
    print(f"| {job} | {duration(usage.seconds)} | {megabytes(usage.client_bytes)} |", flush=True)


def start_up() -> None:
    for job, command in {
        "`import numpy`": [sys.executable, "-c", "import numpy"],
        "`import simstudy`": [sys.executable, "-c", "import simstudy"],
        "`simstudy --help`": [*SIMSTUDY, "--help"],
    }.items():
        seconds = best_time(
            lambda c=command: subprocess.run(c, check=True, capture_output=True), 15
        )
        print(f"| {job} | {duration(seconds)} | |", flush=True)


def main(folder: Path) -> None:
    print("| Job | Time | Client's peak memory |\n|---|---|---|")
    start_up()
    simstudy(folder, "run", trivial_study(folder, 1), "--out", "warm")
    sizes = [(4, 100), (100, 10_000), (100, 100_000), (10_000, 20), (100_000, 20)]
    for n_conditions, n in sizes:
        command = "run", trivial_study(folder, n_conditions), "--replications", n
        out = "--out", f"{n_conditions}x{n}"
        job = f"{n_conditions:,} conditions x {n:,} trivial replications"
        show(job, simstudy(folder, *command, *out))
    show("The last again, with nothing to do", simstudy(folder, *command, *out))
    show("`simstudy status` of it", simstudy(folder, "status", out[1]))

    (folder / "unequal.py").write_text(UNEQUAL, encoding="utf-8")
    for workers in (1, 2):
        usage = simstudy(folder, "run", "unequal.py", "--workers", workers, "--out", f"u{workers}")
        show(f"Costs that differ a thousandfold, {workers} worker(s)", usage)

    for n_conditions, n in [(100, 6500), (2, 65_000)]:
        (folder / "wide.py").write_text(WIDE % n_conditions, encoding="utf-8")
        out = f"wide{n_conditions}"
        usage = simstudy(folder, "run", "wide.py", "--replications", n, "--out", out)
        size = sum(path.stat().st_size for path in (folder / out).rglob("*.parquet"))
        show(f"{n_conditions} conditions x {n:,} x 1,000 outputs ({size / 1e9:.1f} GB)", usage)
        (folder / out / "summary.nc").unlink()
        show("`simstudy report` of it, summarised anew", simstudy(folder, "report", out))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
