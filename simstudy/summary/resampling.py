"""A user's own measure, with a bootstrap standard error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.errors import InputError
from simstudy.summary.formulas import Arrays, Estimate

N_RESAMPLES = 200
# Longer runs are resampled at this size, and the SE is scaled by the square-root law.
LARGEST_RESAMPLE = 20_000


def bootstrap(function: Callable[..., Any], arrays: Arrays) -> Estimate:
    """Apply `function` to each cell of arrays shaped (cell, pooled element, replication)."""
    whole = dict(zip(arrays, np.broadcast_arrays(*arrays.values()), strict=True))
    n_cells = len(next(iter(whole.values())))
    cells = [
        _one_cell(function, {role: values[cell].T for role, values in whole.items()})
        for cell in range(n_cells)
    ]
    return Estimate.no_rate(*(np.array(column) for column in zip(*cells, strict=True)))


def _one_cell(function: Callable[..., Any], arrays: Arrays) -> tuple[float, float, int]:
    complete = ~np.any([np.isnan(values) for values in arrays.values()], axis=0)
    used = np.flatnonzero(complete.any(axis=1))
    if not (n := len(used)):
        return np.nan, np.nan, 0
    varying: dict[str, FloatArray] = dict(arrays)
    constant = {}
    # A truth that never changes is passed as a number, so `median(estimate) - truth` is one too.
    if "truth" in arrays and np.ptp(truth := arrays["truth"][complete]) == 0:
        del varying["truth"]
        constant["truth"] = float(truth[0])

    def measure(replications: Any) -> float:
        keep = complete[replications]
        sample = {role: values[replications][keep] for role, values in varying.items()}
        return _number(function(**sample, **constant))

    value = measure(used)
    if n == 1:
        return value, np.nan, n
    size = min(n, LARGEST_RESAMPLE)
    rng = np.random.default_rng(0)
    resampled = np.array([measure(used[rng.integers(n, size=size)]) for _ in range(N_RESAMPLES)])
    defined = resampled[~np.isnan(resampled)]
    if len(defined) < 2:
        return value, np.nan, n
    return value, float((defined - defined[0]).std(ddof=1) * np.sqrt(size / (n - 1))), n


def _number(result: Any) -> float:
    number = np.asarray(result)
    if number.size != 1 or number.dtype.kind not in "biuf":
        got = f"an array of shape {number.shape}" if number.ndim else repr(result)
        raise InputError(
            f"A measure's function must return one number for a cell's replications, not {got}."
        )
    return float(number.item())
