"""The uncertainty of a proportion, for the summaries of a run and the numerics alike."""

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray

Z_95 = 1.959963984540054


def wilson_interval(
    share: ArrayLike, n: ArrayLike, z: float = Z_95
) -> tuple[FloatArray, FloatArray]:
    """The rates that lie within z of their own SEs from the share seen in n trials (Wilson, 1927).

    It keeps a width at a share of 0 or 1. NaN in gives NaN out.
    """
    share, n = np.asarray(share, dtype=float), np.asarray(n, dtype=float)
    centre = (n * share + z**2 / 2) / (n + z**2)
    margin = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
    return np.clip(centre - margin, 0, share), np.clip(centre + margin, share, 1)
