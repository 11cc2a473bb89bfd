"""Time whole commands, as users run them, and watch their memory."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SIMSTUDY = [sys.executable, "-m", "simstudy"]


class Usage(NamedTuple):
    """Wall time, and the peak resident memory of the command alone and with its children."""

    seconds: float
    client_bytes: int
    total_bytes: int


def simstudy(folder: Path, *arguments: object, one_core: bool = False) -> Usage:
    began = time.perf_counter()
    process = psutil.Popen(
        [*SIMSTUDY, *map(str, arguments)],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    if one_core:
        process.cpu_affinity(process.cpu_affinity()[:1])
    client = total = 0
    ended = threading.Event()
    threading.Thread(target=lambda: (process.wait(), ended.set())).start()
    while not ended.wait(0.25):  # Seldom, as looking takes CPU time from the command.
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            sizes = [each.memory_info().rss for each in family]
            client, total = max(client, sizes[0]), max(total, sum(sizes))
    if process.returncode:
        raise SystemExit(f"simstudy {arguments} failed with status {process.returncode}.")
    return Usage(time.perf_counter() - began, client, total)


def trivial_study(folder: Path, n_conditions: int) -> Path:
    """The mean of ten normal values, as in peers/overhead.R."""
    path = folder / f"trivial_{n_conditions}.py"
    path.write_text(
        f"""
import simstudy
from simstudy import measures

study = simstudy.Study("trivial", grid={{"k": range({n_conditions})}}, seed=1)

@study.step
def data(rng, k):
    return rng.normal(size=10)

@study.method
def average(data):
    return {{"m": data.mean()}}

study.measure("mean", measures.mean("m"))
""",
        encoding="utf-8",
    )
    return path


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.0f} MB"
