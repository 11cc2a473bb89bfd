"""What the benchmarks share: a stopwatch, a way to run R, and the printed table."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PEERS = Path(__file__).parent / "peers"


def best_time(job: Callable[[], object], repeats: int = 5) -> float:
    """The least wall time of `repeats` calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def run_r(program: str, *arguments: object) -> str | None:
    """What a program in peers/ prints when run in an empty folder; None where R is missing."""
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if rscript is None:
        print(f"Skipped {program}: set RSCRIPT, or put Rscript on the PATH.")
        return None
    with tempfile.TemporaryDirectory() as folder:
        command = [rscript, str(PEERS / program), *map(str, arguments)]
        return subprocess.run(
            command, cwd=folder, check=True, capture_output=True, text=True
        ).stdout


def duration(seconds: float) -> str:
    for unit, size in [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def print_header() -> None:
    print("| Job | Peer | Ours | Ratio | Target |\n|---|---|---|---|---|")


def print_row(job: str, peer: str, peer_seconds: float | None, ours: float, target: str) -> None:
    theirs = "not run" if peer_seconds is None else duration(peer_seconds)
    ratio = "" if peer_seconds is None else f"{peer_seconds / ours:.3g}x"
    print(f"| {job} | {peer}: {theirs} | {duration(ours)} | {ratio} | {target} |", flush=True)
