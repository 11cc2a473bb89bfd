"""The CPI study and `simstudy subscores` against SimDesign, TAM and pandas, on simulated data."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
from threadpoolctl import threadpool_limits
from timing import best_time, duration, print_header, print_row, run_r

import simstudy
from simstudy.irt import Items, simulate_responses
from simstudy.irt.jml import fit_jml
from simstudy.report.csvfile import write_csv

sys.path.append(str(Path(__file__).parents[1]))
from subscores_operational import TEST_1, simulate

N_CORRELATIONS = 11


def replication(folder: Path) -> None:
    """The cost of one more replication, through the framework and its store."""
    study = simstudy.load("subscores")

    def seconds(replications: int) -> float:
        def run() -> None:
            study.run(replications, out=tempfile.mkdtemp(dir=folder), workers=0)

        return best_time(run, repeats=2)

    ours = (seconds(103) - seconds(3)) / (100 * N_CORRELATIONS)
    printed = run_r("subscores.R", 2, 1)
    peer = printed and float(re.findall(r"([\d.]+) s$", printed)[-1]) / (2 * N_CORRELATIONS)
    job = "One CPI replication, three rules and two alphas, 1 core"
    print_row(job, "SimDesign with TAM, one rule", peer, ours, "250x")


def jml(rng: np.random.Generator, folder: Path) -> None:
    scores = simulate_responses(rng, Items("rasch", b=rng.normal(size=215)), rng.normal(size=1000))
    points = np.array(scores, dtype=np.int8, order="C")
    np.savetxt(folder / "jml.csv", points, "%d", ",")
    printed = run_r("jml.R", folder / "jml.csv")
    ours = best_time(lambda: fit_jml(points), repeats=200)
    print_row("Rasch JML, 1,000 x 215", "TAM", printed and float(printed), ours, "300x")


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a whole `simstudy subscores` process."""
    words = [sys.executable, "-m", "simstudy", "subscores", *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(words, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    return time.perf_counter() - start, peak / 1e9


def write_map(subscales: dict[str, list[str]], path: Path) -> None:
    rows = [(item, name) for name, items in subscales.items() for item in items]
    write_csv(pd.DataFrame(rows, columns=["item", "subscale"]), path)


def test_1(rng: np.random.Generator, folder: Path) -> None:
    responses, subscales, _ = simulate(rng, **TEST_1)
    write_csv(responses, folder / "test1.csv")
    write_map(subscales, folder / "test1_map.csv")
    arguments = folder / "test1.csv", "--subscales", folder / "test1_map.csv", "--out", folder / "1"
    seconds, _ = min(command(*arguments) for _ in range(2))
    job = "Whole command, 5,832 people on 10 forms of 300 items, with JML and the null"
    print(f"| {job} | none | {duration(seconds)} | | seconds |", flush=True)


def write_million(rng: np.random.Generator, items: Items, path: Path) -> None:
    with path.open("wb") as file:
        file.write(f"{','.join(items.names)}\n".encode())
        text = np.full((50_000, 400), ord(","), dtype=np.uint8)
        text[:, -1] = ord("\n")
        for _ in range(20):
            text[:, ::2] = ord("0") + simulate_responses(rng, items, rng.normal(size=len(text)))
            file.write(text)


def million(rng: np.random.Generator, folder: Path) -> None:
    items, path = Items("2pl", b=rng.normal(size=200)), folder / "million.csv"
    write_million(rng, items, path)
    write_map({name: items.names[at::4] for at, name in enumerate("ABCD")}, folder / "map.csv")
    peer = best_time(lambda: pd.read_csv(path), repeats=2)
    ours = best_time(lambda: simstudy.analyse_subscores(path, folder / "map.csv"), repeats=2)
    job = "A million people x 200 items, from the CSV to the flags, with JML and the null"
    print_row(job, "pandas.read_csv alone", peer, ours, "0.5x")
    flatter = folder / "flatter.csv"
    write_million(rng, items.replace(a=np.tile([0.5, 1, 1, 1], 50)), flatter)
    richer = best_time(lambda: simstudy.analyse_subscores(flatter, folder / "map.csv"), repeats=2)
    job = "The same when one subscale is flatter, so that a 2PL is fitted"
    print_row(job, "the Rasch case", ours, richer, "0.67x")
    ours, peak = command(path, "--subscales", folder / "map.csv", "--out", folder / "million")
    job = f"The Rasch case as a whole command, writing every output ({peak:.1f} GB at peak)"
    reading = [sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r})"]
    peer = best_time(lambda: subprocess.run(reading, check=True), repeats=2)
    print_row(job, "a process that only reads it with pandas", peer, ours, "0.5x, within 4 GB")


def main() -> None:
    rng = np.random.default_rng(1)
    print_header()
    with tempfile.TemporaryDirectory() as name:
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        with threadpool_limits(1), patch.dict(os.environ, one_thread):
            replication(Path(name))
            jml(rng, Path(name))
        test_1(rng, Path(name))
        million(rng, Path(name))


if __name__ == "__main__":
    main()
