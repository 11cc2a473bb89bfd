"""The distribution of the summed score (Lord & Wingersky, 1984)."""

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt._kernels.lanes import WIDTH, aligned_zeros, load, store
from simstudy.irt.items import Items

# Item probabilities computed at a time: few enough to stay in the processor's cache.
_BLOCK = 2**15


def score_distribution(items: Items, theta: ArrayLike) -> FloatArray:
    """P(summed score | ability), with shape (ability, score), over `items.possible_scores`."""
    abilities = np.atleast_1d(np.asarray(theta, dtype=float))
    distribution = np.empty((len(abilities), len(items.possible_scores)))
    size = WIDTH * (1 + _BLOCK // (WIDTH * items.scores.size + 1))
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
    if probabilities.shape[1:] != scores.shape or scores.shape[1] < 2:
        raise ValueError(f"Shapes {probabilities.shape} and {scores.shape} are not those of items.")
    by_category = np.ascontiguousarray(probabilities.T, dtype=float)
    return _recurse(by_category, scores.astype(np.int64, order="C"))


@jit
def _recurse(probabilities: FloatArray, scores: IntArray) -> FloatArray:
    """Add one item at a time, at `WIDTH` abilities at once.

    `f` is the distribution of the sum so far, with a row of lanes for each score, and `p` holds
    the probabilities of the item that is being added.
    """
    n_categories, n_items, n_abilities = probabilities.shape
    gains = np.empty_like(scores)  # over the item's lowest score
    reach = np.zeros(n_items, dtype=np.int64)  # each item's highest gain
    n_scores, margin = 1, 0  # the margin is rows of zeros below the lowest score
    for item in range(n_items):
        lowest = min(scores[item])
        for category in range(n_categories):
            gains[item, category] = scores[item, category] - lowest
            reach[item] = max(reach[item], gains[item, category])
        n_scores += reach[item]
        margin = max(margin, reach[item])
    distribution = np.empty((n_abilities, n_scores))
    f = aligned_zeros((margin + n_scores) * WIDTH, np.float64)
    p = np.zeros((n_categories, WIDTH))
    for start in range(0, n_abilities, WIDTH):
        lanes = min(WIDTH, n_abilities - start)
        f.fill(0.0)
        f[margin * WIDTH : (margin + 1) * WIDTH].fill(1.0)
        top = margin
        for item in range(n_items):
            for category in range(n_categories):
                if lanes == WIDTH:
                    position = (category * n_items + item) * n_abilities + start
                    store(p, category * WIDTH, load(probabilities, position))
                else:
                    for lane in range(lanes):
                        p[category, lane] = probabilities[category, item, start + lane]
            top += reach[item]
            p0, p1, gain0, gain1 = load(p, 0), load(p, WIDTH), gains[item, 0], gains[item, 1]
            # Downwards, so that each score reads only rows that this item has not yet changed.
            for score in range(top, margin - 1, -1):
                total = (
                    load(f, (score - gain0) * WIDTH) * p0 + load(f, (score - gain1) * WIDTH) * p1
                )
                for category in range(2, n_categories):
                    before = load(f, (score - gains[item, category]) * WIDTH)
                    total = total + before * load(p, category * WIDTH)
                store(f, score * WIDTH, total)
        for lane in range(lanes):
            row = distribution[start + lane]
            for score in range(n_scores):
                row[score] = f[np.uint64((margin + score) * WIDTH + lane)]
    return distribution
