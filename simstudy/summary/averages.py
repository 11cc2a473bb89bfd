"""Means and variances over replications, which the formulas of the measures are built from.

Arrays are shaped (cell, pooled element, replication), with NaN for a value that is not used.
"""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray

_LANES = 32


class Average(NamedTuple):
    """A mean in each cell, with each replication's deviation from it (0 if it is not used)."""

    value: FloatArray
    deviations: FloatArray
    n: IntArray

    def mcse(self, ddof: int = 1) -> FloatArray:
        variance = total(np.square(self.deviations)) / (self.n - ddof)
        return np.where(self.n > 1, np.sqrt(variance / self.n), np.nan)


def total(values: FloatArray) -> FloatArray:
    """Sum the last axis in a fixed number of lanes.

    Unlike those of NumPy's own sum, the bits then depend neither on the layout in memory nor on
    zeros at the end, which pad a cell that has fewer replications than others.
    """
    values = np.ascontiguousarray(values)
    rounds, left_over = divmod(values.shape[-1], _LANES)
    whole = rounds * _LANES
    lanes = values[..., :whole].reshape(*values.shape[:-1], rounds, _LANES).sum(axis=-2)
    lanes[..., :left_over] += values[..., whole:]
    return np.asarray(lanes.sum(axis=-1))


def centre(values: FloatArray) -> Average:
    """The mean along the last axis."""
    unused = np.isnan(values)
    n = np.full(values.shape[:-1], values.shape[-1])
    if gaps := unused.any():
        values = np.where(unused, 0.0, values)
        n -= np.count_nonzero(unused, axis=-1)
    mean = total(values) / n
    # Rounding must not take the mean of equal values off them, which would invent a spread.
    first = np.take_along_axis(values, unused.argmin(axis=-1)[..., None], axis=-1)
    mean = np.where(((values == first) | unused).all(axis=-1) & (n > 0), first[..., 0], mean)
    deviations = values - mean[..., None]
    if gaps:
        deviations[unused] = 0.0
    return Average(mean, deviations, n)


def pool(values: FloatArray) -> FloatArray:
    """Each replication's mean over its pooled elements, shaped (cell, replication)."""
    if values.shape[1] == 1:
        return values[:, 0]
    used = ~np.isnan(values)
    totals = np.ascontiguousarray(np.where(used, values, 0.0)).sum(axis=1)
    return np.asarray(totals / used.sum(axis=1))


def average(values: FloatArray) -> Average:
    """The mean over replications of each replication's mean over its pooled elements."""
    return centre(pool(values))


def variance(values: FloatArray) -> Average:
    """The variance over replications, averaged over the pooled elements."""
    elements = centre(values)
    squares = np.square(elements.deviations, out=elements.deviations)
    squares *= (elements.n / (elements.n - 1))[..., None]
    unused = np.isnan(values)
    squares[unused] = np.nan
    return average(squares)._replace(n=np.count_nonzero(~unused.all(axis=1), axis=-1))


def where_known(values: FloatArray | BoolArray, *others: FloatArray) -> FloatArray:
    """The values as numbers, with NaN wherever one of the others has it."""
    for other in others:
        if (unknown := np.isnan(other)).any():
            values = np.where(unknown, np.nan, values)
    return np.asarray(values, dtype=float)
