"""Whether a subscore predicts its own true score better than the total does (Haberman, 2008)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt import MISSING
from simstudy.irt.forms import Points

_BLOCK = 2**20  # responses converted to floats at a time


class ScoreMoments(NamedTuple):
    """One value for each subscale. The error variances are those of coefficient alpha."""

    variance: FloatArray
    error: FloatArray
    total_variance: FloatArray
    total_error: FloatArray
    covariance: FloatArray


class ValueAdded(NamedTuple):
    """One value for each subscale; NaN where it has under two items or no true variance."""

    reliability: FloatArray
    total_reliability: FloatArray
    true_correlation: FloatArray
    prmse_s: FloatArray
    prmse_x: FloatArray
    prmse_sx: FloatArray
    value_added_ratio: FloatArray


def item_covariance(points: Points, weights: IntArray | None = None) -> FloatArray:
    """The items' covariances, each from the people who took both; NaN with fewer than two."""
    n_items = points.shape[1]
    products, sums, counts = np.zeros((3, n_items, n_items))
    # Sums of small whole numbers are exact in single precision, which is twice as fast.
    size = max(1, min(_BLOCK // n_items + 256, 2**24 // max(1, int(points.max())) ** 2))
    for start in range(0, len(points), size):
        block = points[start : start + size].astype(np.float32)
        if weights is None and block.min() > MISSING:
            sums += block.sum(axis=0)[:, None]
            counts += len(block)
            products += block.T @ block
            continue
        taken = (block > MISSING).astype(np.float32)
        block *= taken
        each = np.float32(1) if weights is None else weights[start : start + size].astype(float)
        sums += (block.T * each) @ taken
        counts += (taken.T * each) @ taken
        products += (block.T * each) @ block
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray((products - sums * sums.T / counts) / (counts - 1))


def moments(covariance: FloatArray, membership: BoolArray) -> ScoreMoments:
    """From the covariances of one form's items. `membership` has shape (subscale, item)."""
    sets = np.vstack([membership, np.ones(len(covariance))])  # the whole test comes last
    length, between = sets.sum(axis=1), sets @ covariance @ sets.T
    variance = between.diagonal()
    with np.errstate(invalid="ignore", divide="ignore"):
        alpha = length / (length - 1) * (1 - sets @ covariance.diagonal() / variance)
    error = np.where(length > 1, variance * (1 - alpha), np.nan)
    return ScoreMoments(
        *np.broadcast_arrays(variance[:-1], error[:-1], variance[-1], error[-1], between[-1, :-1])
    )


def pool(forms: Sequence[ScoreMoments], sizes: Sequence[int]) -> ScoreMoments:
    """Within-form moments, averaged over the forms on which each subscale has a reliability."""
    values = np.array(forms)
    has_reliability = np.isfinite(values).all(axis=1)
    weights = np.where(has_reliability, np.array(sizes)[:, None] - 1, 0)
    with np.errstate(invalid="ignore"):
        return ScoreMoments(
            *np.einsum("fms,fs->ms", np.nan_to_num(values), weights) / weights.sum(0)
        )


def value_added(moments: ScoreMoments) -> ValueAdded:
    variance, error, total_variance, total_error, covariance = moments
    true, total_true = variance - error, total_variance - total_error
    # A subscore's error is part of the total's, so it inflates their observed covariance.
    true_covariance = covariance - error
    with np.errstate(invalid="ignore", divide="ignore"):
        reliability, total_reliability = true / variance, total_true / total_variance
        true = np.where((true > 0) & (total_true > 0), true, np.nan)
        correlation = true_covariance / np.sqrt(true * total_true)
        from_subscore = true / variance
        from_total = correlation**2 * total_reliability
        # The total adds to the subscore what its residual, given the subscore, predicts.
        residual = total_variance - covariance**2 / variance
        gain = (true_covariance - from_subscore * covariance) ** 2 / (residual * true)
        from_both = from_subscore + np.where(residual > 1e-12 * total_variance, gain, 0)
        ratio = from_subscore / from_total
    return ValueAdded(
        reliability, total_reliability, correlation, from_subscore, from_total, from_both, ratio
    )
