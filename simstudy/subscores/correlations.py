"""Correlations among subscales with a chosen mean (Sinharay, 2010)."""

from collections.abc import Sequence

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.errors import InputError


def shifted_correlations(size: int, mean: float, pattern: Sequence[float]) -> FloatArray:
    """A correlation matrix with this mean, whose entries vary about it as those of `pattern` do.

    `pattern` is an upper triangle, row by row, or empty for equal correlations. Near a mean of 1
    the shifted matrix is no correlation matrix, so the variation is scaled down just enough.
    """
    pairs = np.triu_indices(size, 1)
    if size < 2:
        raise InputError("subscales: name at least two.")
    if len(pattern) not in (0, len(pairs[0])):
        raise InputError(
            f"correlation_pattern has {len(pattern)} values, but {size} subscales make "
            f"{len(pairs[0])} pairs. Give one for each pair, or [] for equal correlations."
        )
    if not -1 / (size - 1) < mean <= 1:
        raise InputError(
            f"correlation is {mean:g}, but with {size} subscales it must be above "
            f"{-1 / (size - 1):.3g} and at most 1."
        )
    equal: FloatArray = np.full((size, size), mean) + (1 - mean) * np.eye(size)
    if mean == 1 or not len(pattern):
        return equal
    deviations = np.zeros((size, size))
    deviations[pairs] = deviations[pairs[::-1]] = np.subtract(pattern, np.mean(pattern))
    # equal + s deviations stays positive semidefinite for as long as 1 + s least is not negative.
    least = np.linalg.eigvals(np.linalg.solve(equal, deviations)).real.min()
    return np.asarray(equal + deviations / max(1, -least))


def square_root(matrix: FloatArray) -> FloatArray:
    """The symmetric root, which unlike Cholesky's exists for a singular matrix too."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(np.where(values > 1e-12, values, 0)) @ vectors.T)
