"""How a run is carried out. None of this changes its results."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

from simstudy.engine.schedule.backlog import Shard
from simstudy.errors import InputError, suggest, whole_number

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_MOST_LOCAL_WORKERS = 1024
# What batch systems say that they gave a job, whether or not they enforce it.
_ALLOCATIONS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")


@dataclass(frozen=True)
class Options:
    """`Study.run` describes the fields."""

    workers: int | None = None
    client: Any = None
    scheduler: str | None = None
    cluster: Path | None = None
    shard: Shard | None = None
    timeout: float | None = None
    max_time: float | None = None
    keep: bool = False
    redo: str | Mapping[str, Any] | None = None
    retry_failed: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        known = [each.name for each in fields(cls)]
        values = {name: value for name, value in given.items() if value is not None}
        for name in values:
            if name not in known:
                raise InputError(f'There is no option "{name}". {suggest(name, known)}')
        places = [name for name in ("workers", "client", "scheduler", "cluster") if name in values]
        if len(places) > 1:
            raise InputError(f"{' and '.join(places)} each say where to run. Give only one.")
        if "client" in values and not hasattr(values["client"], "submit"):
            raise InputError("client= takes a distributed.Client. For an address, use scheduler=.")
        if "shard" in values and "redo" in values:
            raise InputError(
                "Each shard would discard the others' new results. Give --redo once, without "
                "--shard and with --max-time 1s; then run the shards without it."
            )
        if "workers" in values:
            values["workers"] = whole_number("workers", values["workers"], 0, _MOST_LOCAL_WORKERS)
        parsers: dict[str, Any] = {
            "cluster": Path,
            "scheduler": str,
            "shard": Shard.parse,
            "timeout": lambda value: _seconds("timeout", value),
            "max_time": lambda value: _seconds("max_time", value),
        }
        return cls(**{k: parsers[k](v) if k in parsers else v for k, v in values.items()})

    def describe(self) -> dict[str, str]:
        given = {k: v for k, v in vars(self).items() if v is not None and v is not False}
        return {name: "given" if name == "client" else str(each) for name, each in given.items()}


def available_cpus() -> int:
    """The CPUs that this process may use, by affinity, container limits and the batch system."""
    from dask.system import cpu_count

    given = [int(os.environ[name]) for name in _ALLOCATIONS if os.getenv(name, "").isdigit()]
    return max(1, min([cpu_count(), *given[:1]]))


def _seconds(name: str, value: Any) -> float:
    text = str(value).strip().lower()
    seconds = math.nan
    if isinstance(value, Real):
        seconds = float(value)
    elif (match := re.fullmatch(r"(\d*\.?\d+)\s*([a-z]*)", text)) and match[2] in _UNITS:
        seconds = float(match[1]) * _UNITS[match[2]]
    elif match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        seconds = sum(
            int(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True)
        )
    if not seconds > 0:
        raise InputError(f"{name} is {value!r}. Give seconds, or a time such as 90m or 01:30:00.")
    return seconds
