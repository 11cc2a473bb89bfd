"""How well a second worker is used, how much one client can take, and how good `plan` is."""

import tempfile
import time
from pathlib import Path

from commands import megabytes, simstudy
from timing import duration

from simstudy import Study, load
from simstudy import open as open_results
from simstudy.engine.schedule import dispatch

MINUTE = """
import simstudy

study = simstudy.Study("minute", grid={"k": range(12)}, seed=1, replications=1000)

@study.method
def busy(rng, k):
    return {"median": sorted(rng.random(32_000).tolist())[16_000]}
"""


def speed_up(folder: Path) -> None:
    (folder / "minute.py").write_text(MINUTE, encoding="utf-8")
    one, two = (
        simstudy(folder, "run", "minute.py", "--workers", n, "--out", f"minute{n}").seconds
        for n in (1, 2)
    )
    print(f"One worker {duration(one)}, two {duration(two)}: {one / two:.2f}x (target 1.8x).")


def client_cost(folder: Path, width: int, counts: tuple[int, int]) -> float:
    """The CPU time of the client, with its scheduler and writer, for one more task."""
    study = Study("ceiling", seed=1)
    study.method(lambda rng: {"x": rng.random(width)}, name="draw", dims={"x": "element"})
    times = []
    for count in (1, *counts):
        began = time.process_time()
        study.run(count, workers=2, out=folder / f"ceiling{width}x{count}", shard="1/1")
        times.append(time.process_time() - began)
    return (times[2] - times[1]) / (counts[1] - counts[0])


def ceiling(folder: Path) -> None:
    longest, usual = dispatch.task_seconds(1000, float("inf")), dispatch.task_seconds
    dispatch.task_seconds = lambda *_: 1e-9  # One replication to a task.
    per_task = client_cost(folder, 1, (200, 3200))
    per_megabyte = (client_cost(folder, 500_000, (20, 220)) - per_task) / 4
    dispatch.task_seconds = usual
    print(
        f"The client can take {1 / per_task:,.0f} tasks or {1 / per_megabyte:,.0f} MB a second. "
        f"With tasks of {longest:g} s, that keeps {longest / per_task:,.0f} workers busy."
    )


def plans(folder: Path) -> None:
    print("\n| Study | Quantity | Planned | Measured |\n|---|---|---|---|")
    for name in ("consistency", "subscores"):
        plan = load(name).plan(workers=2)
        usage = simstudy(folder, "run", name, "--workers", 2, "--out", name)
        core_seconds = open_results(folder / name).provenance[0]["worker_seconds"]
        disk = sum(path.stat().st_size for path in (folder / name / "store").rglob("*"))
        per_worker = (usage.total_bytes - usage.client_bytes) / 2
        for quantity, style, planned, measured in [
            ("core time", duration, 3600 * plan.core_hours, core_seconds),
            ("wall time", duration, plan.wall_seconds, usage.seconds),
            ("memory per worker", megabytes, plan.memory_bytes, per_worker),
            ("disk", lambda size: f"{size / 1e6:.1f} MB", plan.disk_bytes, disk),
        ]:
            print(f"| {name} | {quantity} | {style(planned)} | {style(measured)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (speed_up, ceiling, plans):
            benchmark(Path(scratch))
