"""How coarse a measure's replications are, which tells of teeth that are too small to see.

An exact test of counts has few p-values, and other ones at each n. A test of continuous data never
repeats one, and a permutation test has the same ones at every n.
"""

import numpy as np

from simstudy.arrays import FloatArray


def grain(own: FloatArray, other: FloatArray) -> float | None:
    """The chance that two of `own` are one and the same number, which is not among `other`.

    A flag or a constant, such as degrees of freedom, tells nothing, and has none.
    """
    numbers, counts = np.unique(own[np.isfinite(own)], return_counts=True)
    if len(numbers) <= 2:
        return None
    pairs = counts * (counts - 1) / (counts.sum() * (counts.sum() - 1))
    return float(pairs[~np.isin(numbers, other)].sum())
