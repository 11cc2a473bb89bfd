"""The distribution of the summed score (Lord & Wingersky, 1984)."""

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt.items import Items
from simstudy.irt.jit import jit

# Abilities that go through the recursion together, side by side in vector registers.
_LANES = 64
# Item probabilities computed at a time: few enough to stay in the processor's cache.
_BLOCK = 2**16


def score_distribution(items: Items, theta: ArrayLike) -> FloatArray:
    """P(summed score | ability), with shape (ability, score), over `items.possible_scores`."""
    abilities = np.atleast_1d(np.asarray(theta, dtype=float))
    distribution = np.empty((len(abilities), len(items.possible_scores)))
    size = _LANES * (1 + _BLOCK // (_LANES * items.scores.size + 1))
    for start in range(0, len(abilities), size):
        block = slice(start, start + size)
        distribution[block] = convolve_items(items.probabilities(abilities[block]), items.scores)
    return distribution


def convolve_items(probabilities: FloatArray, scores: IntArray) -> FloatArray:
    """The distribution of a sum of independent item scores, from the lowest sum to the highest.

    Only positive terms are added, so tails keep their relative accuracy down to about 1e-300.

    Parameters
    ----------
    probabilities
        Shape (ability, item, category).
    scores
        Shape (item, category).
    """
    if probabilities.shape[1:] != scores.shape:
        raise ValueError(f"Shapes {probabilities.shape} and {scores.shape} do not match.")
    gains = (scores - scores.min(axis=1, keepdims=True)).astype(np.uint64, order="C")
    distribution = np.empty((len(probabilities), int(gains.max(axis=1).sum()) + 1))
    _recurse(np.ascontiguousarray(probabilities.T, dtype=float), gains, distribution)
    return distribution


@jit
def _recurse(probabilities: FloatArray, gains: IntArray, distribution: FloatArray) -> None:
    n_categories, n_items, n_abilities = probabilities.shape
    n_scores = distribution.shape[1]
    margin = np.int64(gains.max()) if n_items else 0  # rows of zeros below the lowest score
    for start in range(0, n_abilities, _LANES):
        lanes = min(_LANES, n_abilities - start)
        old = np.zeros((margin + n_scores, lanes))
        new = np.zeros((margin + n_scores, lanes))
        old[margin] = 1.0
        top = margin
        for item in range(n_items):
            top += np.int64(gains[item].max())
            p = probabilities[0, item, start:]
            q = probabilities[1, item, start:]
            for score in range(margin, top + 1):
                first, second = np.uint64(score) - gains[item, 0], np.uint64(score) - gains[item, 1]
                for lane in range(lanes):
                    new[score, lane] = old[first, lane] * p[lane] + old[second, lane] * q[lane]
            for category in range(2, n_categories):
                p = probabilities[category, item, start:]
                for score in range(margin, top + 1):
                    first = np.uint64(score) - gains[item, category]
                    for lane in range(lanes):
                        new[score, lane] += old[first, lane] * p[lane]
            old, new = new, old
        for lane in range(lanes):
            for score in range(n_scores):
                distribution[start + lane, score] = old[margin + score, lane]
