"""95% intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray
from simstudy.consistency.estimators import simulated_classes
from simstudy.consistency.indices import conditional_consistency
from simstudy.consistency.population import PAPER_THETA, Population
from simstudy.proportions import Z_95


class IntervalEstimate(NamedTuple):
    value: float
    low: float
    high: float


def probability_interval(value: ArrayLike, se: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """A Wald interval on the logit scale, which stays between 0 and 1."""
    p = np.clip(np.asarray(value, dtype=float), 1e-12, 1 - 1e-12)
    stretch = np.exp(np.minimum(Z_95 * np.asarray(se) / (p * (1 - p)), 50))
    low, high = p / (p + (1 - p) * stretch), p / (p + (1 - p) / stretch)
    return np.minimum(low, value), np.maximum(high, value)


def monte_carlo_marginals(
    rng: np.random.Generator,
    population: Population,
    cuts: FloatArray,
    n_draws: int,
    repeats: int = 100,
) -> FloatArray:
    """The paper's density-weighted simulation estimate, `repeats` times over.

    Its spread is simulation noise alone: the item parameters are taken as known.
    """
    classes = simulated_classes(rng, population.items, PAPER_THETA, cuts, n_draws, repeats)
    return conditional_consistency(classes) @ population.paper_weights
