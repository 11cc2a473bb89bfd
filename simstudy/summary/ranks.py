"""Rank methods against each other within each replication."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from simstudy.arrays import BoolArray, FloatArray

# Two ways to compute one estimate differ in their last digits, and are tied all the same.
_ROUNDING = 1e-12
_LARGEST = np.finfo(float).max / 2


def rank_methods(
    values: Mapping[Any, FloatArray],
    truths: Mapping[Any, FloatArray],
    usable: Mapping[Any, BoolArray],
    entered: Mapping[Any, BoolArray],
    *,
    highest_first: bool,
) -> dict[Any, FloatArray]:
    """Each method's rank from 1, or NaN where it is not `entered`.

    Those with a truth go by their distance from it. Tied methods share the mean of their places,
    and so do those whose values are not `usable`, which come last.
    """
    low, high = {}, {}
    for name, own in values.items():
        with np.errstate(invalid="ignore"):
            key = np.abs(own - truths[name]) if name in truths else own
        key = np.clip(-key if highest_first else key, -_LARGEST, _LARGEST)
        key = np.where(usable[name] & ~np.isnan(key), key, np.inf)
        key = np.where(entered[name], key, np.nan)  # NaN is neither ahead nor behind.
        margin = _ROUNDING * np.where(np.isfinite(own), np.abs(own), 0)
        low[name], high[name] = key - margin, key + margin

    # From the middle rank, each method that is ahead adds a half, and each behind takes one off.
    shape = np.broadcast_shapes(*(each.shape for each in low.values()))
    n_entered = np.zeros(shape, np.int16)
    for each in entered.values():
        n_entered += each
    doubled = {name: np.add(n_entered, 1) for name in values}
    for one, other in combinations(values, 2):
        behind = (low[one] > high[other]).astype(np.int16) - (low[other] > high[one])
        doubled[one] += behind
        doubled[other] -= behind
    return {name: np.where(entered[name], doubled[name] / 2, np.nan) for name in values}
