"""Samples, fractions and cases; a metamodel; and export in each format. Each small and large."""

import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import duration

import simstudy

RANGES = {
    "n": {"from": 30, "to": 3000, "log": True},
    "rho": {"from": 0.0, "to": 0.7},
    "scale": {"from": 0.1, "to": 10.0, "log": True},
    "errors": ["normal", "skewed"],
}


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def show(name: str, job: Callable[[], object]) -> None:
    began, used = time.perf_counter(), cpu_seconds()
    job()
    wall, cpu = time.perf_counter() - began, cpu_seconds() - used
    print(f"| {name} | {duration(wall)} | {duration(cpu)} |", flush=True)


def designs(folder: Path) -> None:
    simstudy.Study("imports", sample={"size": 2, **RANGES})
    for size in (256, 32_768):
        sample = {"size": size, **RANGES}
        show(f"A sample of {size:,} in 4 factors", partial(simstudy.Study, "s", sample=sample))
    for n_factors, size in [(7, 16), (40, 1024)]:
        grid = {f"f{k}": [0, 1] for k in range(n_factors)}
        job = partial(simstudy.Study, "f", grid, fraction=size)
        show(f"A fraction of {size:,} in {n_factors} factors", job)
    for size in (50, 20_000):
        values = np.random.default_rng(1).random((size, 5)).round(4)
        pd.DataFrame(values, columns=list("abcde")).to_csv(path := folder / "c.csv", index=False)
        show(f"{size:,} cases of 5 factors in a CSV file", partial(simstudy.Study, "c", cases=path))


def metamodels(folder: Path) -> None:
    for size in (64, 2048):
        study = simstudy.Study(
            "m", {"shift": [0, 1]}, sample={"size": size, **RANGES}, batch_size=500
        )

        @study.step
        def noise(rng, batch_size, n, rho, scale, errors):
            return scale * rng.normal(rho, n**-0.5, batch_size)

        for name, weight in {"plain": 1.0, "shrunk": 0.9}.items():
            study.method(
                lambda noise, shift, weight: {"estimate": weight * noise + shift},
                name=name,
                bind={"weight": weight},
            )
        study.measure("mean", simstudy.measures.mean())
        results = study.run(500, seed=1, out=folder / f"m{size}", workers=0)
        job = partial(results.metamodel, "mean ~ (log(n) + rho + scale + shift + method)**2")
        show(f"A metamodel of 16 terms in {4 * size:,} cells x 500", job)


def exports(folder: Path) -> None:
    for n_rows, count in [(50, 1000), (100_000, 10)]:
        study = simstudy.Study("e", {"n": [n_rows]}, seed=1)
        study.step(lambda rng, n: {"x": rng.normal(size=(n, 9)), "y": rng.random(n)}, name="data")
        for form in ("csv", "parquet", "stata"):
            job = partial(study.export, "data", folder / form, format=form, replications=count)
            show(f"Export {count:,} data sets of {n_rows:,} x 10 as {form}", job)


if __name__ == "__main__":
    print("| Job | Time | CPU time |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (designs, metamodels, exports):
            part(Path(scratch))
