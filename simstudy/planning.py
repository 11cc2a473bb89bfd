"""Estimate what a whole run will need, from a sample of its work."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.arrays import IntArray
from simstudy.blueprint import Blueprint
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.schedule.progress import duration
from simstudy.engine.worker.tasks import Task
from simstudy.options import Options
from simstudy.runner import Runner
from simstudy.scratch import scratch_folder
from simstudy.store.rows import Rows
from simstudy.store.segments import write_segment
from simstudy.store.store import Store

_SAMPLE_SECONDS, _SAMPLE_SIZE, _FEWEST_SAMPLES = 4.0, 200, 5
# What Dask adds to a worker's memory, and the start of a local cluster and the outputs.
_DASK_BYTES, _FIXED_SECONDS = 100e6, 2.0
_LONGEST_WARM_UP = 5.0
_SAMPLE_BYTES = 1e7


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
        hours = self.core_hours
        rows = self.design | {
            "Core-hours": f"{hours:.2g}" if hours < 10 else f"{hours:,.0f}",
            "Memory per worker": _size(self.memory_bytes),
            "Disk": _size(self.disk_bytes),
            f"Wall time with {self.workers} workers": duration(self.wall_seconds),
        }
        width = max(map(len, rows))
        return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def make_plan(
    blueprint: Blueprint,
    counts: IntArray,
    workers: int,
    overview: dict[str, str],
    methods: str | Sequence[str] | None,
) -> Plan:
    options = Options(methods=methods).in_one_sandbox()  # Its memory can be measured.
    with (
        scratch_folder() as scratch,
        Runner(blueprint, counts, Store(scratch), options) as runner,
    ):
        backlog = runner.backlog(counts)
        units = backlog.units.copy()
        runner.compute(counts, pilot_only=True)
        warm_up = min(time.monotonic() - runner.began, _LONGEST_WARM_UP)  # Imports and compiling.
        rows = _sample(runner, backlog)
        on_disk = sum(write_segment(scratch, "", 0, each).stat().st_size for each in rows)
        memory = runner.workers.local.peak_memory
    if others := runner.subset.others:
        overview = overview | {
            "Methods": f"{', '.join(runner.subset.chosen)}; not {', '.join(others)}"
        }
    in_memory = sum(each.nbytes for batch in rows for each in batch)
    seconds, nbytes = (float(units @ costs) for costs in backlog.costs())
    longest = np.nanmax(backlog.seconds, initial=0)
    return Plan(
        overview,
        core_hours=(seconds + workers * warm_up) / 3600,
        memory_bytes=memory + _DASK_BYTES,
        disk_bytes=nbytes * on_disk / max(in_memory, 1),
        workers=workers,
        wall_seconds=_FIXED_SECONDS + warm_up + max(seconds / workers, longest),
    )


def _sample(runner: Runner, backlog: Backlog) -> list[list[Rows]]:
    """Teach a backlog the costs of a sample of families. Returns some rows of each method."""
    pieces = [each[-1] for each in backlog.waiting if each]
    order = np.random.default_rng(0).permutation(len(pieces))[:_SAMPLE_SIZE]
    rows: dict[str, list[Rows]] = {}
    began = time.monotonic()
    for number, k in enumerate(order):
        if number >= _FEWEST_SAMPLES and time.monotonic() - began > 2 * _SAMPLE_SECONDS:
            break
        piece = pieces[k]
        outcome = runner.dispatcher.execute(Task([piece], _SAMPLE_SECONDS / len(order)))
        if outcome.costs and outcome.costs[0].n_units < len(piece.jobs):
            # The block was cut short, and its methods may differ greatly in cost.
            whole_block = piece.between(piece.start, piece.start + 1)
            outcome = runner.dispatcher.execute(Task([whole_block], math.inf))
        backlog.settle(outcome)
        for each in outcome.rows:
            own = rows.setdefault(each.cell.method, [])
            if sum(earlier.nbytes for earlier in own) < _SAMPLE_BYTES:
                own.append(each)
    return list(rows.values())


def _size(nbytes: float) -> str:
    for unit, size in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6)]:
        if nbytes >= 0.9995 * size:  # It would round to 1,000 of the next unit.
            return f"{nbytes / size:.3g} {unit}"
    return f"{nbytes / 1e3:.3g} kB"
