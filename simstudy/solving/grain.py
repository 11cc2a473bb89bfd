"""How coarse a measure's replications are, which tells of teeth that are too small to see.

An exact test of counts has few p-values, and other ones at each n. A test of continuous data never
repeats one; and a flag, or the p-value of a permutation test, has the same ones at every n.
"""

from collections.abc import Mapping

import numpy as np

from simstudy.arrays import FloatArray


def grain(own: Mapping[str, FloatArray], other: Mapping[str, FloatArray]) -> float:
    """The chance that two replications at one value agree in a number that another value lacks.

    Of several outputs the finest counts, but not one that is constant, such as degrees of freedom.
    """
    chances = []
    for role, values in own.items():
        numbers, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        if len(numbers) > 1:
            pairs = counts * (counts - 1) / (counts.sum() * (counts.sum() - 1))
            chances.append(float(pairs[~np.isin(numbers, other[role])].sum()))
    return min(chances, default=0.0)
