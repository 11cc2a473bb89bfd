"""How far two screeners flag the same people.

Each has its own trait with its own distribution. A Gaussian copula joins the two, so that one
correlation says how far they are the same trait. With answers at hand, the joint distribution is
then freed from that shape.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray
from simstudy.consistency.estimators import analytic_classes
from simstudy.consistency.indices import ratio
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.consistency.observed import complete_rows, rate
from simstudy.consistency.population import Population, density_weights
from simstudy.errors import InputError
from simstudy.irt.likelihood import Patterns, log_table, posterior
from simstudy.proportions import Z_95

_NORMAL_SCORES = np.linspace(-5.5, 5.5, 224)  # each trait is laid on this grid by its quantiles
_MOST_ROWS = 20_000  # these fix a correlation to about .005
_EM_STEPS = 10  # the classes settle within a few, long before the shares grow spiky

Statistic = Callable[[Population], float]
"""A number that depends on a screener's parameters."""


class Agreement(NamedTuple):
    """Of two screeners that each flag a person or do not."""

    agreement: float
    versus_given_first: float
    """The chance that someone whom the first flags is flagged by the second."""
    first_given_versus: float
    positive_rate: float
    versus_positive_rate: float
    kappa: float


@dataclass(frozen=True, eq=False)
class TwoTraits:
    """People who take two screeners, and the share of them at each pair of normal scores."""

    first: Population
    second: Population
    shares: FloatArray

    @classmethod
    def joined(cls, first: Population, second: Population, correlation: float) -> Self:
        """Of screeners that share no item, and whose traits have this correlation."""
        if not -1 <= correlation <= 1:
            raise InputError(f"The correlation is {correlation}. Give one from -1 to 1.")
        return cls(first, second, _copula(correlation))

    def fitted_to(
        self, first_answers: ArrayLike, second_answers: ArrayLike, counts: ArrayLike = 1
    ) -> Self:
        """With the shares moved towards the answers, by some steps of EM.

        One correlation would overstate agreement at the cuts if the traits are closest far from
        them, as when many people have no symptoms on either screener.
        """
        one, other, people = _sampled(
            self.first, self.second, first_answers, second_answers, counts
        )
        ours, theirs, shares = one.likelihood, other.likelihood, self.shares
        for _ in range(_EM_STEPS):
            weights = people / people.sum() / np.vecdot(ours @ shares, theirs)
            shares = np.maximum(shares * ((ours.T * weights) @ theirs), 1e-60)  # underflow is slow
        return replace(self, shares=shares)

    def as_one_trait(self) -> Self:
        """With the same distribution of each trait, but everyone at the same rank on both.

        Each screener then flags as many people as before, and no joint distribution of those two
        traits makes the screeners agree more.
        """
        ours, theirs = (np.append(0, self.shares.sum(axis=axis).cumsum()) for axis in (1, 0))
        at_or_below_both = np.minimum.outer(ours, theirs)
        return replace(self, shares=np.diff(np.diff(at_or_below_both, axis=0), axis=1))

    def classes(self, first_cuts: ArrayLike, second_cuts: ArrayLike) -> FloatArray:
        """The share of people in each pair of classes, shaped (first's class, second's class)."""
        ours, theirs = (
            analytic_classes(each.items, each.quantiles(_NORMAL_SCORES), cuts)
            for each, cuts in ((self.first, first_cuts), (self.second, second_cuts))
        )
        return np.asarray(ours.T @ self.shares @ theirs)


def agreement_indices(table: ArrayLike) -> Agreement:
    """From counts or shares of people, shaped (first's class, second's class), each 0 or 1."""
    cells = np.asarray(table, dtype=float)
    shares = cells / cells.sum()
    first, second = shares.sum(axis=1), shares.sum(axis=0)
    same, by_chance = min(float(shares.trace()), 1.0), float(first @ second)
    return Agreement(
        agreement=same,
        versus_given_first=ratio(shares[1, 1], first[1]),
        first_given_versus=ratio(shares[1, 1], second[1]),
        positive_rate=float(first[1]),
        versus_positive_rate=float(second[1]),
        kappa=ratio(same - by_chance, 1 - by_chance),
    )


def observed_agreement(
    first: FloatArray, second: FloatArray, cut: float, second_cut: float, counts: ArrayLike = 1
) -> dict[str, IntervalEstimate]:
    """`Agreement`'s indices from summed scores, with Wilson's limits. NaN is a score not known."""
    both, people = complete_rows(np.column_stack([first, second]), counts)
    cells = 2 * (both[:, 0] >= cut) + (both[:, 1] >= second_cut)
    table = np.bincount(cells, people, minlength=4).reshape(2, 2)
    shares = agreement_indices(table)._asdict()
    kappa = IntervalEstimate(shares.pop("kappa"), np.nan, np.nan)
    among = {"versus_given_first": table[1].sum(), "first_given_versus": table[:, 1].sum()}
    rates = {name: rate(share, among.get(name, table.sum())) for name, share in shares.items()}
    return rates | {"kappa": kappa}


def trait_correlation(
    first: Population,
    second: Population,
    first_answers: ArrayLike,
    second_answers: ArrayLike,
    counts: ArrayLike = 1,
    calibration_variance: Callable[[Statistic, Statistic], float] | None = None,
) -> IntervalEstimate:
    """The correlation that makes the same people's answers most likely, given the items.

    Answers are item scores (person, item), NaN for a blank. The limits are the likelihood ratio's.
    They take the two populations as known, unless `calibration_variance` is given. That returns
    the sampling variance of the sum of a statistic of the first and one of the second.
    """
    from scipy import optimize  # slow to load

    one, other, people = _sampled(first, second, first_answers, second_answers, counts)

    @cache
    def deviance(correlation: float) -> float:
        joint = np.vecdot(one.likelihood @ _copula(correlation), other.likelihood)
        return float(-2 * people @ np.log(joint))

    best = optimize.minimize_scalar(deviance, bounds=(-1, 1), method="bounded")

    def beyond_limit(correlation: float) -> float:
        # The root of the deviance is nearly straight, so its crossing takes few steps.
        return math.sqrt(max(deviance(correlation) - best.fun, 0)) - Z_95

    low, high = (
        end if beyond_limit(end) <= 0 else optimize.brentq(beyond_limit, best.x, end, xtol=1e-5)
        for end in (-1.0, 1.0)
    )
    if calibration_variance is not None:
        from_answers, statistics = _log_likelihood_ratio(one, other, people, low, high)
        stretch = math.sqrt(1 + calibration_variance(*statistics) / from_answers)
        low, high = np.clip(best.x + stretch * (np.array([low, high]) - best.x), -1, 1)
    return IntervalEstimate(float(best.x), float(low), float(high))


class _Answers(NamedTuple):
    """To one screener."""

    patterns: Patterns
    likelihood: FloatArray
    """Shaped (row, normal score), up to a factor for each row."""

    @classmethod
    def of(cls, population: Population, scores: FloatArray) -> Self:
        patterns = population.items.categories(scores)
        return cls(patterns, posterior(patterns, _log_probabilities(population))[0])


def _sampled(
    first: Population,
    second: Population,
    first_answers: ArrayLike,
    second_answers: ArrayLike,
    counts: ArrayLike,
) -> tuple[_Answers, _Answers, FloatArray]:
    """The answers to each screener in at most `_MOST_ROWS` rows, and those rows' counts."""
    ours, theirs = np.asarray(first_answers, dtype=float), np.asarray(second_answers, dtype=float)
    rows = np.random.default_rng(0).permutation(len(ours))[:_MOST_ROWS]
    people = np.broadcast_to(counts, len(ours))[rows].astype(float)
    return _Answers.of(first, ours[rows]), _Answers.of(second, theirs[rows]), people


def _log_probabilities(population: Population) -> FloatArray:
    """Shaped (category, item, normal score)."""
    return log_table(population.items.probabilities(population.quantiles(_NORMAL_SCORES)).T)


def _log_likelihood_ratio(
    one: _Answers, other: _Answers, people: FloatArray, low: float, high: float
) -> tuple[float, list[Statistic]]:
    """Of two correlations: its variance over answers, and its change with each screener's items.

    The estimate lies where this ratio is 0, so whatever moves the ratio moves the estimate. A
    derivative would do the same, but has no value at a correlation of 1.
    """
    statistics = []
    for own, across in ((one, other), (other, one)):
        # The copula is symmetric, so it serves in both directions.
        at_low, at_high = (own.likelihood * (across.likelihood @ _copula(r)) for r in (low, high))
        under_low, under_high = at_low.sum(axis=1), at_high.sum(axis=1)
        shift = at_high / under_high[:, None] - at_low / under_low[:, None]
        statistics.append(_weighted_log_likelihood(own.patterns, people[:, None] * shift))
    return float(people @ np.log(under_high / under_low) ** 2), statistics


def _weighted_log_likelihood(patterns: Patterns, weights: FloatArray) -> Statistic:
    """The sum over rows and normal scores, with the weights first added up for each answer."""
    totals = np.array([(patterns == k).T @ weights for k in range(patterns.max() + 1)])
    return lambda population: float(np.vdot(totals, _log_probabilities(population)[: len(totals)]))


def _copula(correlation: float) -> FloatArray:
    """The share of people at each pair of normal scores."""
    residuals = _NORMAL_SCORES - correlation * _NORMAL_SCORES[:, None]
    exponents = residuals**2 / (2 * max(1 - correlation**2, 1e-12))
    given_first = np.exp(-np.minimum(exponents - exponents.min(axis=1, keepdims=True), 100))
    given_first /= given_first.sum(axis=1, keepdims=True)
    return np.asarray(density_weights(_NORMAL_SCORES)[:, None] * given_first)
