"""Estimate what a whole run will need, from a sample of its work."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simstudy.arrays import IntArray
from simstudy.design.cells import Design
from simstudy.engine.pools.local import ChildProcess, execute
from simstudy.engine.pools.shipping import pack
from simstudy.engine.schedule.backlog import Backlog, find_families, find_missing
from simstudy.engine.schedule.pilot import Outputs, Pilot
from simstudy.engine.schedule.progress import duration, say
from simstudy.engine.worker.tasks import Task
from simstudy.store.rows import Rows
from simstudy.store.segments import write_segment
from simstudy.store.store import Store

_SAMPLE_SECONDS, _SAMPLE_SIZE, _FEWEST_SAMPLES = 4.0, 200, 5
# What Dask adds to a worker's memory, and the start of a local cluster and the outputs.
_DASK_BYTES, _FIXED_SECONDS = 70e6, 4.0
_LONGEST_WARM_UP = 5.0


@dataclass(frozen=True)
class Plan:
    """What a run from scratch is expected to need."""

    design: dict[str, str]
    core_hours: float
    memory_bytes: float
    disk_bytes: float
    workers: int
    wall_seconds: float

    def __str__(self) -> str:
        rows = self.design | {
            "Core-hours": f"{self.core_hours:.2g}"
            if self.core_hours < 100
            else f"{self.core_hours:,.0f}",
            "Memory per worker": _size(self.memory_bytes),
            "Disk": _size(self.disk_bytes),
            f"Wall time with {self.workers} workers": duration(self.wall_seconds),
        }
        width = max(map(len, rows))
        return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def make_plan(
    design: Design,
    counts: IntArray,
    workers: int,
    description: dict[str, str],
    check_outputs: Callable[[Outputs], None],
) -> Plan:
    families = find_families(design)
    with (
        tempfile.TemporaryDirectory(prefix="simstudy-") as scratch,
        closing(ChildProcess(pack(design), None)) as pool,
    ):
        nothing = Store(Path(scratch))
        backlog = Backlog(find_missing(families, nothing, counts, design), len(families))
        blocks, pieces = backlog.blocks.copy(), [each[-1] for each in backlog.waiting if each]
        began = time.monotonic()
        Pilot(design, backlog, lambda task: execute(pool, task), {}, check_outputs, say).run(
            lambda _: None
        )
        warm_up = min(time.monotonic() - began, _LONGEST_WARM_UP)  # Imports and compiling.

        # A random sample, since the pilot looks at extremes. Each family gets an equal time.
        order = np.random.default_rng(0).permutation(len(pieces))[:_SAMPLE_SIZE]
        sample = Backlog(iter(pieces), len(families))
        rows: dict[str, list[Rows]] = {}
        began = time.monotonic()
        for number, k in enumerate(order):
            if number >= _FEWEST_SAMPLES and time.monotonic() - began > 2 * _SAMPLE_SECONDS:
                break
            outcome = execute(pool, Task([pieces[k]], _SAMPLE_SECONDS / len(order)))
            sample.settle(outcome)
            for each in outcome.rows:
                if sum(r.nbytes for r in rows.setdefault(each.cell.method, [])) < 1e7:
                    rows[each.cell.method].append(each)
        on_disk = sum(write_segment(Path(scratch), "", 0, r).stat().st_size for r in rows.values())
        in_memory = sum(each.nbytes for batch in rows.values() for each in batch)
    seconds, nbytes = (float(blocks @ costs) for costs in sample.costs())
    return Plan(
        description,
        core_hours=(seconds + workers * warm_up) / 3600,
        memory_bytes=pool.peak_memory + _DASK_BYTES,
        disk_bytes=nbytes * on_disk / max(in_memory, 1),
        workers=workers,
        wall_seconds=_FIXED_SECONDS
        + warm_up
        + max(seconds / workers, np.nanmax(sample.seconds, initial=0)),
    )


def _size(nbytes: float) -> str:
    unit, size = next(
        (u, s)
        for u, s in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]
        if nbytes >= s or s == 1e3
    )
    return f"{nbytes / size:.3g} {unit}"
