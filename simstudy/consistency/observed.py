"""What the observed scores say with no model: reliability, and agreement on a retest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.estimators import classify
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.proportions import Z_95, wilson_interval

_UNKNOWN = IntervalEstimate(np.nan, np.nan, np.nan)


class SummedScores(NamedTuple):
    n: int
    mean: float
    sd: float


class RetestAgreement(NamedTuple):
    n: int
    consistency: IntervalEstimate
    correlation: IntervalEstimate
    kappa: float
    mean_change: float


def coefficient_alpha(item_scores: FloatArray, counts: ArrayLike = 1) -> IntervalEstimate:
    """Alpha among those who answered every item, with Feldt's interval.

    Here and below, `counts` says how many people each row stands for.
    """
    complete, counts = _complete(item_scores, counts)
    n, k = counts.sum(), complete.shape[1]
    if n < 2 or k < 2 or not np.ptp(complete.sum(axis=1)):
        return _UNKNOWN
    covariance = np.cov(complete.T, fweights=counts)
    alpha = k / (k - 1) * (1 - covariance.trace() / covariance.sum())
    low, high = 1 - (1 - alpha) * special.fdtri(n - 1, (n - 1) * (k - 1), [0.975, 0.025])
    return IntervalEstimate(float(alpha), float(low), float(high))


def summed_scores(item_scores: FloatArray, counts: ArrayLike = 1) -> SummedScores:
    """Of those who answered every item."""
    complete, counts = _complete(item_scores, counts)
    sums, n = complete.sum(axis=1), int(counts.sum())
    if not n:
        return SummedScores(0, np.nan, np.nan)
    sd = float(np.cov(sums, fweights=counts)) ** 0.5 if n > 1 else np.nan
    return SummedScores(n, float(counts @ sums) / n, sd)


def retest_agreement(
    first: FloatArray, second: FloatArray, cuts: FloatArray, counts: ArrayLike = 1
) -> RetestAgreement:
    """From the same people's summed scores on two administrations. NaN is a score not known."""
    both, counts = _complete(np.column_stack([first, second]), counts)
    if not (n := int(counts.sum())):
        return RetestAgreement(0, _UNKNOWN, _UNKNOWN, np.nan, np.nan)
    classes = classify(both.T, cuts)
    agreement = float(counts @ (classes[0] == classes[1]) / n)
    shares = [np.bincount(each, counts, len(cuts) + 1) / n for each in classes]
    by_chance = float(shares[0] @ shares[1])
    return RetestAgreement(
        n,
        _rate(agreement, n),
        _correlation(both, counts),
        kappa=(agreement - by_chance) / (1 - by_chance) if by_chance < 1 else np.nan,
        mean_change=float(counts @ (both[:, 1] - both[:, 0]) / n),
    )


def _complete(rows: FloatArray, counts: ArrayLike) -> tuple[FloatArray, IntArray]:
    kept = ~np.isnan(rows).any(axis=1)
    return rows[kept], np.broadcast_to(counts, len(rows))[kept]


def _rate(share: float, n: int) -> IntervalEstimate:
    low, high = wilson_interval(share, n)
    return IntervalEstimate(share, float(low), float(high))


def _correlation(pairs: FloatArray, counts: IntArray) -> IntervalEstimate:
    """Pearson's r, with Fisher's interval."""
    if counts.sum() < 4 or not np.ptp(pairs, axis=0).all():
        return _UNKNOWN
    covariance = np.cov(pairs.T, fweights=counts)
    r = float(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), -1, 1))
    margin = float(np.tanh(Z_95 / np.sqrt(counts.sum() - 3)))
    return IntervalEstimate(r, (r - margin) / (1 - r * margin), (r + margin) / (1 + r * margin))
