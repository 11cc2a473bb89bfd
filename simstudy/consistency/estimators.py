"""The probability of each class at each ability, by the paper's estimators and Rudner's.

Classes are numbered from 0. A score reaches a class when it is at or above that class's cut.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt import Items, information, score_distribution, simulate_responses, simulate_scores
from simstudy.irt._kernels.jit import jit

_MOST_SCORES = 2**22  # held at a time


def checked_cuts(items: Items, cuts: ArrayLike) -> FloatArray:
    """The cuts in rising order, once it is sure that each class can be reached."""
    lowest, highest = items.possible_scores[[0, -1]]
    return cuts_within(lowest, highest, cuts)


def cuts_within(lowest: int, highest: int, cuts: ArrayLike) -> FloatArray:
    """`checked_cuts` for any test whose summed scores have these ends."""
    try:
        ordered = np.sort(np.array(cuts, dtype=float).ravel())
    except (TypeError, ValueError):
        raise InputError(f"The cut must be a number or a list of numbers, not {cuts!r}.") from None
    advice = (
        f"Summed scores run from {lowest} to {highest}: give a cut from {lowest + 1} to {highest}."
    )
    if not len(ordered):
        raise InputError(f"There is no cut. {advice}")
    for cut in ordered:
        if not lowest < cut <= highest:
            who = "Every score reaches" if cut <= lowest else "No score can reach"
            raise InputError(f"{who} a cut of {cut:g}. {advice}")
    if (same := np.diff(np.ceil(ordered)) == 0).any():
        raise InputError(
            f"No score lies between the cuts {ordered[:-1][same][0]:g} and "
            f"{ordered[1:][same][0]:g}. Drop one of them."
        )
    return ordered


def classify(scores: ArrayLike, cuts: FloatArray) -> IntArray:
    """The class of each score."""
    return np.asarray(np.searchsorted(cuts, np.asarray(scores), side="right"))


def analytic_classes(items: Items, theta: ArrayLike, cuts: ArrayLike) -> FloatArray:
    """P(class | ability) from the summed-score recursion (Lee, 2010), shaped (ability, class)."""
    ordered = checked_cuts(items, cuts)
    return class_sums(score_distribution(items, theta), items.possible_scores, ordered)


def class_sums(distribution: FloatArray, scores: IntArray, cuts: FloatArray) -> FloatArray:
    """Probabilities (ability, score), added up within each class."""
    sums = np.add.reduceat(distribution, np.append(0, np.searchsorted(scores, cuts)), axis=1)
    return np.asarray(sums / sums.sum(axis=1, keepdims=True))


def rudner_classes(items: Items, theta: ArrayLike, theta_cuts: ArrayLike) -> FloatArray:
    """P(class | ability) when an estimate of ability is classified, shaped (ability, class).

    The estimate is taken as normal, with the variance that the information gives (Rudner, 2005).
    """
    abilities = np.atleast_1d(np.asarray(theta, dtype=float))
    distances = np.sort(np.ravel(theta_cuts)) - abilities[:, None]
    below = special.ndtr(distances * np.sqrt(information(items, abilities))[:, None])
    return np.asarray(np.diff(below, prepend=0, append=1))


def simulated_classes(
    rng: np.random.Generator,
    items: Items,
    theta: ArrayLike,
    cuts: ArrayLike,
    n_draws: int,
    repeats: int = 1,
) -> FloatArray:
    """The share of `n_draws` simulated people in each class, shaped (repeat, ability, class).

    Every item response is drawn and summed (Gonzalez & Pelham, 2021).
    """
    bounds = np.ceil(checked_cuts(items, cuts)).astype(np.int32)
    at_once = max(1, _MOST_SCORES // (np.size(theta) * n_draws))
    counts = [
        _count_classes(simulate_scores(rng, items, theta, (min(at_once, left), n_draws)), bounds)
        for left in range(repeats, 0, -at_once)
    ]
    return np.concatenate(counts) / n_draws


def rule_classes(
    rng: np.random.Generator,
    items: Items,
    theta: ArrayLike,
    rule: Callable[[IntArray], ArrayLike],
    n_draws: int,
    n_classes: int = 2,
) -> FloatArray:
    """As `simulated_classes` for any scoring rule, shaped (ability, class).

    `rule` takes item scores (person, item), and returns each person's class: False or True, or
    0, 1, 2, ...
    """
    shares = []
    for ability in np.atleast_1d(theta):
        classes = np.asarray(rule(simulate_responses(rng, items, np.full(n_draws, ability))))
        if classes.shape != (n_draws,) or not np.isin(classes, range(n_classes)).all():
            raise InputError(
                f"The rule must return one class for each person, from 0 to {n_classes - 1} (or "
                "False or True). If it returns a score, compare that with its cut: score >= 10."
            )
        shares.append(np.bincount(classes.astype(int), minlength=n_classes) / n_draws)
    return np.array(shares)


@jit
def _count_classes(scores: IntArray, bounds: IntArray) -> FloatArray:
    """People in each (repeat, ability, class): those who reach its cut, but not the next."""
    n_abilities, repeats, n_draws = scores.shape
    counts = np.empty((repeats, n_abilities, len(bounds) + 1))
    for ability in range(n_abilities):
        for repeat in range(repeats):
            drawn = scores[ability, repeat]
            left = n_draws
            for below, bound in enumerate(bounds):
                reached = np.int32(0)
                for person in range(n_draws):
                    reached = np.int32(reached + (drawn[person] >= bound))
                counts[repeat, ability, below] = left - reached
                left = reached
            counts[repeat, ability, -1] = left
    return counts
