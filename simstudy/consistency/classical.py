"""Two estimators that need no item response model, only complete answers.

Both take item scores (person, item), leave out anyone with a blank, and judge accuracy against the
group's own true scores. `counts` says how many people each row stands for.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.estimators import class_sums, classify, cuts_within
from simstudy.consistency.indices import Indices, marginal_indices
from simstudy.consistency.observed import coefficient_alpha, complete_rows
from simstudy.errors import InputError
from simstudy.irt import convolve_items

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)
_FEWEST_TRIALS = 4  # a shorter effective test has no fourth factorial moment


def livingston_lewis(
    item_scores: ArrayLike,
    cuts: ArrayLike,
    score_range: tuple[int, int],
    counts: ArrayLike = 1,
    reliability: float | None = None,
) -> Indices:
    """The indices of a beta-binomial test that is as reliable (Livingston & Lewis, 1995).

    `score_range` holds the lowest and highest summed score that the test allows. The `reliability`
    is by default coefficient alpha.
    """
    answers, counts = _varying(item_scores, counts)
    lowest, highest = score_range
    ordered, totals = cuts_within(lowest, highest, cuts), answers.sum(axis=1)
    if totals.min() < lowest or totals.max() > highest:
        raise InputError(
            f"Summed scores run from {totals.min():g} to {totals.max():g}, outside the score_range "
            f"of {lowest} to {highest}. Give the lowest and highest score that the test allows."
        )
    if reliability is None:
        reliability = coefficient_alpha(answers, counts).value
    if not 0 < reliability < 1:
        raise InputError(f"The reliability is {reliability:.2f}, and must lie between 0 and 1.")

    # The effective length: so many equally hard binary items would be as reliable.
    shares = (totals - lowest) / (highest - lowest)
    mean, variance = np.average(shares, weights=counts), float(np.cov(shares, fweights=counts))
    length = (mean * (1 - mean) - reliability * variance) / (variance * (1 - reliability))
    if length < _FEWEST_TRIALS:
        raise InputError(f"The test is as reliable as only {length:.1f} binary items, too few.")
    alpha, beta, low, high = _beta_with(_true_moments(shares * length, counts, length))

    # Each true class gets its own nodes, laid over the beta's quantiles.
    true_cuts = (ordered - lowest) / (highest - lowest)
    below = special.betainc(alpha, beta, np.clip((true_cuts - low) / (high - low), 0, 1))
    edges = np.concatenate([[0], below, [1]])
    half_widths = np.diff(edges)[:, None] / 2
    quantiles = (edges[:-1, None] + half_widths * (1 + _NODES)).ravel()
    true = low + (high - low) * special.betaincinv(alpha, beta, quantiles)

    # The incomplete beta function is the binomial tail, also between whole numbers. So neither the
    # length nor the cut, which lies halfway between two scores, has to be rounded.
    needed = (np.ceil(ordered) - 0.5 - lowest) / (highest - lowest) * length + 0.5
    reaches = special.betainc(needed, length - needed + 1, true[:, None])
    classes = -np.diff(reaches, prepend=1, append=0)
    true_class = np.arange(len(ordered) + 1).repeat(len(_NODES))
    return marginal_indices(classes, true_class, (half_widths * _NODE_WEIGHTS).ravel())


def nonparametric(item_scores: ArrayLike, cuts: ArrayLike, counts: ArrayLike = 1) -> Indices:
    """Lee's indices from item curves smoothed over the summed score (Lathrop & Cheng, 2014)."""
    answers, counts = _varying(item_scores, counts)
    codes = [np.unique(column) for column in answers.T]
    width = max(map(len, codes))
    scores = np.array([np.pad(own, (0, width - len(own)), "edge") for own in codes]).astype(int)
    possible = np.arange(scores[:, 0].sum(), scores[:, -1].sum() + 1)
    ordered = cuts_within(possible[0], possible[-1], cuts)

    totals = answers.sum(axis=1).astype(int)
    points, at = np.arange(totals.min(), totals.max() + 1), totals - totals.min()
    people = np.bincount(at, counts).astype(int)
    tallies = np.zeros((len(points), *scores.shape))
    for item, own in enumerate(codes):
        cells = at * width + np.searchsorted(own, answers[:, item])
        tallies[:, item] = np.bincount(cells, counts, len(points) * width).reshape(-1, width)

    seen = people > 0
    smoothed = np.tensordot(_adaptive_kernel(points, people)[seen], tallies, axes=1)
    distribution = convolve_items(smoothed / smoothed.sum(axis=2, keepdims=True), scores)
    classes = class_sums(distribution, possible, ordered)
    return marginal_indices(classes, classify(points[seen], ordered), people[seen] / people.sum())


def _varying(item_scores: ArrayLike, counts: ArrayLike) -> tuple[FloatArray, IntArray]:
    answers, counts = complete_rows(np.asarray(item_scores, dtype=float), counts)
    if not len(answers) or not np.ptp(answers.sum(axis=1)):
        raise InputError("The people who answered every item do not differ in summed score.")
    return answers, counts


def _true_moments(scores: FloatArray, counts: IntArray, length: float) -> FloatArray:
    """The true share's first four raw moments, from the scores' factorial ones (Lord, 1965)."""
    steps = np.arange(4)
    terms = np.cumprod((scores[:, None] - steps) / (length - steps), axis=1)
    return np.asarray(np.average(terms, axis=0, weights=counts))


def _beta_with(moments: FloatArray) -> tuple[float, float, float, float]:
    """The shapes and ends of the beta with four moments; or with two, if it would leave 0 to 1."""
    mean, second, third, fourth = moments
    variance = second - mean**2
    if not 0 < variance < mean * (1 - mean):
        raise InputError("No beta distribution of true scores fits these summed scores.")
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    if skew**2 + 1 < kurtosis < 1.5 * skew**2 + 3:  # where beta distributions lie
        size = 6 * (kurtosis - skew**2 - 1) / (6 + 3 * skew**2 - 2 * kurtosis)  # alpha + beta
        root = np.sqrt((size + 2) ** 2 * skew**2 + 16 * (size + 1))
        alpha, span = size / 2 * (1 - (size + 2) * skew / root), np.sqrt(variance) * root / 2
        low = mean - span * alpha / size
        if low >= 0 and low + span <= 1:
            return alpha, size - alpha, low, low + span
    size = mean * (1 - mean) / variance - 1
    return mean * size, (1 - mean) * size, 0.0, 1.0


def _adaptive_kernel(points: IntArray, people: IntArray) -> FloatArray:
    """Normal weights (point, point), wider where people are few (Silverman, 1986)."""
    n, sd = people.sum(), float(np.cov(points, fweights=people)) ** 0.5
    lower, upper = points[np.searchsorted(people.cumsum(), [n / 4, 3 * n / 4])]
    bandwidth = 1.06 * min(sd, (upper - lower) / 1.34 or sd) * n**-0.2
    gaps = np.subtract.outer(points, points) / bandwidth
    density = np.maximum(np.exp(-(gaps**2) / 2) @ people, 1e-16 * n)
    stretch = np.sqrt(np.exp(np.log(density).mean()) / density)
    return np.asarray(np.exp(-((gaps / stretch[:, None]) ** 2) / 2))
