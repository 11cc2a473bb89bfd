"""What the observed scores say with no model: reliability, and agreement on a retest."""

from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.arrays import FloatArray
from simstudy.consistency.estimators import classify
from simstudy.consistency.intervals import Z_95, Estimate

_UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class Retest(NamedTuple):
    n: int
    consistency: Estimate
    correlation: Estimate
    kappa: float
    mean_change: float


def coefficient_alpha(item_scores: FloatArray) -> Estimate:
    """Alpha among those who answered every item, with Feldt's interval."""
    complete = item_scores[~np.isnan(item_scores).any(axis=1)]
    n, k = complete.shape
    if n < 2 or k < 2 or not (total_variance := complete.sum(axis=1).var()):
        return _UNKNOWN
    alpha = k / (k - 1) * (1 - complete.var(axis=0).sum() / total_variance)
    low, high = 1 - (1 - alpha) * special.fdtri(n - 1, (n - 1) * (k - 1), [0.975, 0.025])
    return Estimate(float(alpha), float(low), float(high))


def retest_agreement(first: FloatArray, second: FloatArray, cuts: FloatArray) -> Retest:
    """From the same people's summed scores on two administrations. NaN is a score not known."""
    both = ~np.isnan(first + second)
    first, second, n = first[both], second[both], int(both.sum())
    if not n:
        return Retest(0, _UNKNOWN, _UNKNOWN, np.nan, np.nan)
    classes = classify(first, cuts), classify(second, cuts)
    agreement = float(np.mean(classes[0] == classes[1]))
    shares = [np.bincount(each, minlength=len(cuts) + 1) / n for each in classes]
    by_chance = float(shares[0] @ shares[1])
    return Retest(
        n,
        _wilson(agreement, n),
        _correlation(first, second),
        kappa=(agreement - by_chance) / (1 - by_chance) if by_chance < 1 else np.nan,
        mean_change=float(np.mean(second - first)),
    )


def _wilson(share: float, n: int) -> Estimate:
    centre = share + Z_95**2 / (2 * n)
    margin = Z_95 * np.sqrt(share * (1 - share) / n + (Z_95 / (2 * n)) ** 2)
    low, high = np.clip(np.array([centre - margin, centre + margin]) / (1 + Z_95**2 / n), 0, 1)
    return Estimate(share, float(low), float(high))


def _correlation(x: FloatArray, y: FloatArray) -> Estimate:
    """Pearson's r, with Fisher's interval."""
    if len(x) < 4 or not (np.ptp(x) and np.ptp(y)):
        return _UNKNOWN
    r = float(np.corrcoef(x, y)[0, 1])
    margin = float(np.tanh(Z_95 / np.sqrt(len(x) - 3)))
    return Estimate(r, (r - margin) / (1 - r * margin), (r + margin) / (1 + r * margin))
