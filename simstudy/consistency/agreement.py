"""How far two screeners flag the same people.

Each has its own trait with its own distribution. A Gaussian copula joins the two, so that one
correlation says how far they are the same trait.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray
from simstudy.consistency.estimators import analytic_classes
from simstudy.consistency.indices import ratio
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.consistency.observed import complete_rows, rate
from simstudy.consistency.population import Population, density_weights
from simstudy.errors import InputError
from simstudy.irt.likelihood import log_table, posterior

_NORMAL_SCORES = np.linspace(-5.5, 5.5, 224)  # each trait is laid on this grid by its quantiles
_MOST_ROWS = 20_000  # these fix a correlation to about .005


class Agreement(NamedTuple):
    """Of two screeners that each flag a person or do not."""

    agreement: float
    versus_given_first: float
    """The chance that someone whom the first flags is flagged by the second."""
    first_given_versus: float
    positive_rate: float
    versus_positive_rate: float
    kappa: float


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


def joint_classes(
    first: Population,
    second: Population,
    first_cuts: ArrayLike,
    second_cuts: ArrayLike,
    correlation: float,
) -> FloatArray:
    """The share of people in each pair of classes, shaped (first's class, second's class).

    The screeners share no item, and their traits have this `correlation`.
    """
    if not -1 <= correlation <= 1:
        raise InputError(f"The correlation is {correlation}. Give one from -1 to 1.")
    ours = analytic_classes(first.items, first.quantiles(_NORMAL_SCORES), first_cuts)
    theirs = analytic_classes(second.items, second.quantiles(_NORMAL_SCORES), second_cuts)
    return np.asarray(ours.T @ _copula(correlation) @ theirs)


def trait_correlation(
    first: Population,
    second: Population,
    first_answers: ArrayLike,
    second_answers: ArrayLike,
    counts: ArrayLike = 1,
) -> IntervalEstimate:
    """The correlation that makes the same people's answers most likely, given the items.

    Answers are item scores (person, item), NaN for a blank. The limits are the likelihood ratio's.
    """
    from scipy import optimize  # slow to load

    n_rows = len(np.asarray(first_answers))
    rows = np.random.default_rng(0).permutation(n_rows)[:_MOST_ROWS]
    people = np.broadcast_to(counts, n_rows)[rows]
    ours = _likelihoods(first, np.asarray(first_answers, dtype=float)[rows])
    theirs = _likelihoods(second, np.asarray(second_answers, dtype=float)[rows])

    def deviance(correlation: float) -> float:
        return float(-2 * people @ np.log(np.vecdot(ours @ _copula(correlation), theirs)))

    best = optimize.minimize_scalar(deviance, bounds=(-1, 1), method="bounded")
    ceiling = best.fun + special.chdtri(1, 0.05)

    def limit(end: float) -> float:
        if deviance(end) <= ceiling:
            return end
        return float(optimize.brentq(lambda r: deviance(r) - ceiling, best.x, end, xtol=1e-5))

    return IntervalEstimate(float(best.x), limit(-1.0), limit(1.0))


def _likelihoods(population: Population, answers: FloatArray) -> FloatArray:
    """Each person's, on the grid of normal scores, up to a factor."""
    items = population.items
    logs = log_table(items.probabilities(population.quantiles(_NORMAL_SCORES)).T)
    return posterior(items.categories(answers), logs)[0]


def _copula(correlation: float) -> FloatArray:
    """The share of people at each pair of normal scores."""
    residuals = _NORMAL_SCORES - correlation * _NORMAL_SCORES[:, None]
    exponents = residuals**2 / (2 * max(1 - correlation**2, 1e-12))
    given_first = np.exp(-np.minimum(exponents - exponents.min(axis=1, keepdims=True), 100))
    given_first /= given_first.sum(axis=1, keepdims=True)
    return np.asarray(density_weights(_NORMAL_SCORES)[:, None] * given_first)
