"""What helps to choose a cut, and whom to screen again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.estimators import analytic_classes, classify
from simstudy.consistency.indices import Indices, conditional_consistency, marginal_indices
from simstudy.consistency.population import Population
from simstudy.irt import ability_at_score, normal_quadrature, score_distribution
from simstudy.irt.likelihood import log_table, posteriors_under


class ByScore(NamedTuple):
    """A value for each summed score that can occur."""

    score: IntArray
    share: FloatArray  # of the population
    same_class: FloatArray  # P(a retest gives the same class | score)


def at_every_cut(population: Population) -> dict[int, Indices]:
    """The analytic indices over the whole population, for each single cut that can be made."""
    cuts = population.items.possible_scores[1:]
    theta, weights = population.quadrature(cuts)
    below = np.cumsum(score_distribution(population.items, theta), axis=1).clip(max=1)
    true_class = population.true_class(theta, cuts.astype(float))
    return {
        int(cut): marginal_indices(
            np.column_stack([below[:, index], 1 - below[:, index]]),
            (true_class > index).astype(int),
            weights,
        )
        for index, cut in enumerate(cuts)
    }


def consistency_by_score(population: Population, cuts: FloatArray) -> ByScore:
    """For each summed score that can occur, the chance that a retest confirms its class."""
    items = population.items
    theta, weights = population.quadrature()
    joint = weights[:, None] * score_distribution(items, theta)
    confirmed = analytic_classes(items, theta, cuts)[:, classify(items.possible_scores, cuts)]
    share = joint.sum(axis=0)
    occurs = share > 0
    same_class = (joint * confirmed).sum(axis=0)[occurs] / share[occurs]
    return ByScore(items.possible_scores[occurs], share[occurs], same_class.clip(max=1))


def certain_class(answers: FloatArray, ends: IntArray, cuts: FloatArray) -> FloatArray:
    """Each person's class, or NaN if filling in their blanks could change it.

    `answers` holds item scores (person, item), and `ends` each item's lowest and highest score.
    """
    totals = np.nansum(answers, axis=1)[:, None] + np.isnan(answers) @ ends.astype(float)
    lowest, highest = classify(totals, cuts).T
    return np.where(lowest == highest, lowest, np.nan)


def same_class_given(
    population: Population, cuts: FloatArray, answers: FloatArray, classes: IntArray
) -> FloatArray:
    """The chance that a full retest confirms each person's class, given the answers they gave."""
    items = population.items
    theta, weights = normal_quadrature(items, population.mean, population.sd, population.shape)
    logs, patterns = log_table(items.probabilities(theta).T), items.categories(answers)
    confirmed = analytic_classes(items, theta, cuts).T
    same_class = np.empty(len(answers))
    for block, posteriors in posteriors_under(weights, patterns, logs):
        same_class[block] = np.vecdot(posteriors, confirmed[classes[block]])
    return same_class


def inconsistent_abilities(
    population: Population, cuts: FloatArray, level: float
) -> list[tuple[float, float]]:
    """The ranges of ability in which conditional consistency is under `level`.

    A range that does not end within the population, as under heavy guessing, ends at infinity.
    """

    def is_under(theta: FloatArray) -> np.ndarray:
        return conditional_consistency(analytic_classes(population.items, theta, cuts)) < level

    return _ranges_where(is_under, [population], cuts)


def abilities_in_doubt(
    ignored: Population, accounted: Population, cuts: FloatArray, level: float
) -> list[tuple[float, float]]:
    """The paper's cautious range for DIF: outside it, both treatments are consistent at `level`.

    Strong DIF can make each consistent about another class, so they must also agree that often.
    """

    def is_in_doubt(theta: FloatArray) -> np.ndarray:
        one, other = (analytic_classes(each.items, theta, cuts) for each in (ignored, accounted))
        same = [np.vecdot(one, one), np.vecdot(other, other), np.vecdot(one, other)]
        return np.asarray(np.min(same, axis=0) < level)

    return _ranges_where(is_in_doubt, [ignored, accounted], cuts)


def abilities_changed(
    ignored: Population, accounted: Population, cuts: FloatArray, tolerance: float
) -> list[tuple[float, float]]:
    """Where DIF changes conditional consistency, or the chance of a class, by over `tolerance`.

    Consistency alone would miss a chance of being flagged that goes from .3 to .7.
    """

    def is_changed(theta: FloatArray) -> np.ndarray:
        one, other = (analytic_classes(each.items, theta, cuts) for each in (ignored, accounted))
        in_consistency = np.abs(conditional_consistency(one) - conditional_consistency(other))
        return np.asarray(np.maximum(np.abs(one - other).max(axis=1), in_consistency) > tolerance)

    return _ranges_where(is_changed, [ignored, accounted], cuts)


def _ranges_where(
    holds: Callable[[FloatArray], np.ndarray], populations: Sequence[Population], cuts: FloatArray
) -> list[tuple[float, float]]:
    dips = np.ravel([ability_at_score(each.items, np.ceil(cuts) - 0.5) for each in populations])
    theta = np.union1d(populations[-1].quadrature().theta, dips[np.isfinite(dips)])
    inside = holds(theta)
    crossings = np.flatnonzero(np.diff(inside))
    low, high = theta[crossings], theta[crossings + 1]
    for _ in range(40):  # bisection
        middle = (low + high) / 2
        as_at_low = holds(middle) == inside[crossings]
        low, high = np.where(as_at_low, middle, low), np.where(as_at_low, high, middle)
    ends = low.tolist()
    if inside[0]:
        ends.insert(0, -np.inf)
    if inside[-1]:
        ends.append(np.inf)
    return list(zip(ends[::2], ends[1::2], strict=True))
