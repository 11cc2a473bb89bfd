"""Anderson's acceleration of a slow iteration, for joint maximum likelihood."""

from collections.abc import Callable

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt._kernels.vectors import dot

_MOST_ITERATIONS = 2000
_MEMORY = 12  # earlier iterations that the acceleration draws on
_RIDGE = 1e-10
_LONGEST_MOVE = 2.0  # logits, in one iteration


def fixed_point(
    step_at: Callable[[FloatArray], FloatArray], x: FloatArray, tolerance: float
) -> FloatArray:
    """The end of x <- x + step_at(x), with Anderson's acceleration; NaN if there is none.

    Plain steps would take thousands of iterations on a chain of weakly linked forms. So each
    iteration remembers how its move changed the step. Near the solution that relation is linear,
    and the mix of past moves that best cancels the present step leads almost straight there.
    """
    # For each remembered iteration: the change in x + step, and the change in the step.
    advances, changes = np.empty((2, _MEMORY, len(x)))
    remembered = 0
    with np.errstate(all="ignore"):
        step = step_at(x)
        for _ in range(_MOST_ITERATIONS):
            size = step @ step
            if not size > tolerance**2 * len(x):  # also true of NaN, which is passed on
                return x + step

            move = step
            if remembered:
                move = step - _best_mix(changes[:remembered], step) @ advances[:remembered]
            move = move / max(1.0, np.abs(move).max() / _LONGEST_MOVE)
            x, last = x + move, step
            step = step_at(x)

            change = step - last
            if step @ step > 4 * size or not change.any():
                remembered = 0  # the step has doubled or stalled, so the past misleads
                continue
            oldest = remembered % _MEMORY
            advances[oldest], changes[oldest] = move + change, change
            remembered += 1
    return np.full_like(x, np.nan)


@jit
def _best_mix(changes: FloatArray, step: FloatArray) -> FloatArray:
    """The weights of the rows of `changes` whose sum is nearest to `step`, by least squares.

    There are so few that calling LAPACK would cost more than solving the normal equations here.
    """
    n = len(changes)
    gram, weights = np.zeros((n, n)), np.zeros(n)
    for row in range(n):
        weights[row] = dot(changes[row], step)
        for other in range(row, n):
            gram[row, other] = dot(changes[row], changes[other])
        gram[row, row] *= 1 + _RIDGE  # solvable even if the rows are nearly parallel
    for pivot in range(n):  # Gaussian elimination, on the upper triangle of a symmetric matrix
        for row in range(pivot + 1, n):
            factor = gram[pivot, row] / gram[pivot, pivot]
            weights[row] -= factor * weights[pivot]
            for other in range(row, n):
                gram[row, other] -= factor * gram[pivot, other]
    for row in range(n - 1, -1, -1):
        known = dot(gram[row, row + 1 :], weights[row + 1 :])
        weights[row] = (weights[row] - known) / gram[row, row]
    return weights
