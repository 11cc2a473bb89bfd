"""The studies that most people write, and how well a run uses its workers. About four minutes."""

import logging
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
from commands import SIMSTUDY, trivial_study
from timing import duration, run_r

import simstudy
from simstudy.options import Options
from simstudy.runner import Runner
from simstudy.store.store import Store

STUDY = """
import simstudy
from scipy import stats
from simstudy import measures

study = simstudy.Study("welch", grid={"n1": [10, 50], "variance_ratio": [1, 16]})

@study.step
def samples(rng, n1, variance_ratio, n2=20):
    return rng.normal(size=n1), rng.normal(scale=variance_ratio**0.5, size=n2)

def t_test(samples, equal_var):
    return {"p": stats.ttest_ind(*samples, equal_var=equal_var).pvalue}

study.method(t_test, name="student", bind={"equal_var": True})
study.method(t_test, name="welch", bind={"equal_var": False})
study.measure("type_1_error", measures.rejection_rate("p", alpha=0.05))
study.run(COUNT, seed=1)
"""
LOOP = """
import numpy as np
from scipy import stats

rng = np.random.default_rng(1)
for n1 in (10, 50):
    for ratio in (1, 16):
        for _ in range(COUNT):
            samples = rng.normal(size=n1), rng.normal(scale=ratio**0.5, size=20)
            p = [stats.ttest_ind(*samples, equal_var=equal).pvalue for equal in (True, False)]
"""
_folders = count()


def median_times(folder: Path, *commands: list[object], repeats: int = 5) -> list[float]:
    """Whole processes, taken in turn, each in an empty folder."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(repeats):
        for own, command in zip(times, commands, strict=True):
            (empty := folder / f"empty{next(_folders)}").mkdir()
            began = time.perf_counter()
            subprocess.run(list(map(str, command)), cwd=empty, check=True, capture_output=True)
            own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in times]


def print_row(job: str, found: str, target: str) -> None:
    print(f"| {job} | {found} | {target} |", flush=True)


def ratio(ours: float, other: float) -> str:
    return f"{duration(ours)} against {duration(other)}: {ours / other:.2f}"


def unbatched(folder: Path) -> None:
    study, loop = folder / "welch.py", folder / "loop.py"
    for replications in (1000, 2000):
        study.write_text(STUDY.replace("COUNT", str(replications)), encoding="utf-8")
        loop.write_text(LOOP.replace("COUNT", str(replications)), encoding="utf-8")
        commands = [sys.executable, loop], [sys.executable, study], [*SIMSTUDY, "run", study]
        plain, script, command = median_times(folder, *commands)
        job = f"The README's study, {replications:,} replications, against a plain loop"
        print_row(f"{job}: a script", ratio(script, plain), "0.85")
        print_row(f"{job}: `simstudy run`", ratio(command, plain), "0.85")
        began = time.perf_counter()
        if replications == 1000 and run_r("welch.R") is not None:
            print_row(
                "That script against SimDesign", ratio(script, time.perf_counter() - began), ""
            )


def tiny(folder: Path) -> None:
    imports = [sys.executable, "-c", "import xarray, pyarrow.parquet, matplotlib.figure"]
    command = [*SIMSTUDY, "run", trivial_study(folder, 4), "--replications", 100]
    base, ours = median_times(folder, imports, command)
    print_row("A tiny study, against importing its outputs' libraries", ratio(ours, base), "1.25")


def further_round(folder: Path) -> None:
    for workers, place in {None: "sandboxes", 2: "Dask"}.items():
        blueprint = simstudy.load(trivial_study(folder, 4))._blueprint(1)
        store, times = Store(folder / f"rounds-{place}"), []
        with Runner(blueprint, np.full(4, 100), store, Options(workers=workers)) as runner:
            runner.compute(runner.counts)
            for first in range(4, 84, 4):
                began = time.perf_counter()
                places = runner.add([{"k": k} for k in range(first, first + 4)])
                runner.counts[places] = 100
                runner.compute(runner.counts)
                times.append(time.perf_counter() - began)
        job = f"A further round of 4 conditions x 100 on a warm runner: {place}"
        print_row(job, duration(statistics.median(times)), "30 ms")


def sleeping(seconds: float, grid: dict[str, object]) -> simstudy.Study:
    def method(data: float, level: int) -> dict[str, float]:
        time.sleep(seconds)
        return {"x": data + level}

    study = simstudy.Study("sleeping", grid, seed=1)
    study.step(lambda rng: rng.normal(), name="data")
    study.method(method)
    return study


def slow_methods(folder: Path) -> None:
    results = sleeping(1.5, {"level": range(12)}).run(
        50, workers=4, max_time=30, out=folder / "slow"
    )
    job = "Methods of 1.5 s over 12 levels that share data, 4 workers for 30 s"
    print_row(job, f"{results.summary['n_done'].sum().item()} of 80 results stored", "40")


def many_workers(folder: Path) -> None:
    import dask.config
    from distributed import Client

    from simstudy.engine.pools.clusters import SETTINGS

    study = sleeping(0.5, {"level": range(12)})
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    # The workers share this process, which Dask's monitors would otherwise keep busy.
    size = {"n_workers": 200, "threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with dask.config.set(SETTINGS), Client(**size, **where) as client:
        began = time.perf_counter()
        study.run(1000, client=client, out=folder / "many")
        seconds = time.perf_counter() - began
        # Dask logs a traceback for each heartbeat that is under way as its worker closes.
        logging.disable(logging.ERROR)
    print_row("200 sleeping workers, over 30 s of work", duration(seconds), "34 s")


if __name__ == "__main__":
    print("| Job | Measured | Target |\n|---|---|---|")
    benchmarks = unbatched, tiny, further_round, slow_methods, many_workers
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in benchmarks:
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark(Path(scratch))
