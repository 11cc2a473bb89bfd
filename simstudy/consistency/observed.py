"""What the observed scores say with no model: reliability, and agreement on a retest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.estimators import classify
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.proportions import Z_95, wilson_interval

UNKNOWN = IntervalEstimate(np.nan, np.nan, np.nan)
_NEGLIGIBLE_SHIFT = 0.05  # SDs


class SummedScores(NamedTuple):
    n: int
    mean: float
    sd: float


class MeanDifference(NamedTuple):
    """A difference in mean score, with its 95% limits and its t test."""

    difference: IntervalEstimate
    t: float
    df: float
    p: float


class RetestAgreement(NamedTuple):
    n: int
    consistency: IntervalEstimate
    correlation: IntervalEstimate
    kappa: float


def coefficient_alpha(item_scores: FloatArray, counts: ArrayLike = 1) -> IntervalEstimate:
    """Alpha among those who answered every item, with Feldt's interval.

    Here and below, `counts` says how many people each row stands for.
    """
    complete, counts = complete_rows(item_scores, counts)
    n, k = counts.sum(), complete.shape[1]
    if n < 2 or k < 2 or not np.ptp(complete.sum(axis=1)):
        return UNKNOWN
    covariance = np.cov(complete.T, fweights=counts)
    alpha = k / (k - 1) * (1 - covariance.trace() / covariance.sum())
    low, high = 1 - (1 - alpha) * special.fdtri(n - 1, (n - 1) * (k - 1), [0.975, 0.025])
    return IntervalEstimate(float(alpha), float(low), float(high))


def summed_scores(item_scores: FloatArray, counts: ArrayLike = 1) -> SummedScores:
    """Of those who answered every item."""
    complete, counts = complete_rows(item_scores, counts)
    sums, n = complete.sum(axis=1), int(counts.sum())
    if not n:
        return SummedScores(0, np.nan, np.nan)
    sd = float(np.cov(sums, fweights=counts)) ** 0.5 if n > 1 else np.nan
    return SummedScores(n, float(counts @ sums) / n, sd)


def retest_agreement(
    first: FloatArray, second: FloatArray, cuts: FloatArray, counts: ArrayLike = 1
) -> RetestAgreement:
    """From the same people's summed scores on two administrations. NaN is a score not known."""
    both, counts = complete_rows(np.column_stack([first, second]), counts)
    if not (n := int(counts.sum())):
        return RetestAgreement(0, UNKNOWN, UNKNOWN, np.nan)
    classes = classify(both.T, cuts)
    agreement = float(counts @ (classes[0] == classes[1]) / n)
    shares = [np.bincount(each, counts, len(cuts) + 1) / n for each in classes]
    by_chance = float(shares[0] @ shares[1])
    return RetestAgreement(
        n,
        rate(agreement, n),
        _correlation(both, counts),
        kappa=(agreement - by_chance) / (1 - by_chance) if by_chance < 1 else np.nan,
    )


def mean_change(changes: SummedScores) -> MeanDifference:
    """The paired t test, from each person's second score less their first."""
    return _t_test(changes.mean, changes.sd / np.sqrt(max(changes.n, 1)), changes.n - 1)


def mean_difference(group: SummedScores, reference: SummedScores) -> MeanDifference:
    """Welch's t test of one group's mean score less another's."""
    difference = group.mean - reference.mean
    if min(group.n, reference.n) < 2 or not group.sd + reference.sd > 0:
        return _t_test(difference, np.nan, np.nan)
    ours, theirs = group.sd**2 / group.n, reference.sd**2 / reference.n
    df = (ours + theirs) ** 2 / (ours**2 / (group.n - 1) + theirs**2 / (reference.n - 1))
    return _t_test(difference, np.sqrt(ours + theirs), df)


def are_typical(values: FloatArray, chosen: ArrayLike, counts: IntArray) -> bool:
    """Whether the chosen people can stand for everyone, to judge by their mean of `values`."""
    everyone = summed_scores(values[:, None], counts)
    theirs = summed_scores(values[:, None], counts * np.asarray(chosen))
    if theirs.n in (0, everyone.n):
        return bool(theirs.n)
    se = everyone.sd * np.sqrt(1 / theirs.n - 1 / everyone.n)
    return bool(abs(theirs.mean - everyone.mean) <= max(3 * se, _NEGLIGIBLE_SHIFT * everyone.sd))


def _t_test(difference: float, se: float, df: float) -> MeanDifference:
    if not se > 0:
        return MeanDifference(IntervalEstimate(difference, np.nan, np.nan), np.nan, np.nan, np.nan)
    t, margin = difference / se, float(special.stdtrit(df, 0.975)) * se
    limits = IntervalEstimate(difference, difference - margin, difference + margin)
    return MeanDifference(limits, t, df, 2 * float(special.stdtr(df, -abs(t))))


def complete_rows(rows: FloatArray, counts: ArrayLike) -> tuple[FloatArray, IntArray]:
    """The rows with no blank that stand for somebody, and their counts."""
    counts = np.broadcast_to(counts, len(rows))
    kept = ~np.isnan(rows).any(axis=1) & (counts > 0)
    return rows[kept], counts[kept]


def rate(share: float, n: float) -> IntervalEstimate:
    """A share of `n` people, with Wilson's interval."""
    if not n:
        return UNKNOWN
    low, high = wilson_interval(share, n)
    return IntervalEstimate(share, float(low), float(high))


def _correlation(pairs: FloatArray, counts: IntArray) -> IntervalEstimate:
    """Pearson's r, with Fisher's interval."""
    if counts.sum() < 4 or not np.ptp(pairs, axis=0).all():
        return UNKNOWN
    covariance = np.cov(pairs.T, fweights=counts)
    r = float(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), -1, 1))
    margin = float(np.tanh(Z_95 / np.sqrt(counts.sum() - 3)))
    return IntervalEstimate(r, (r - margin) / (1 - r * margin), (r + margin) / (1 + r * margin))
