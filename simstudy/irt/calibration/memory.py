"""What L-BFGS remembers of a climb, and the direction that follows."""

from collections.abc import Callable

import numpy as np

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt._kernels.vectors import add_multiple, dot

_MEMORY = 30  # steps

Guess = Callable[[FloatArray], FloatArray]
"""A guess at the inverse Hessian, as the map from a gradient to a step."""


class StepMemory:
    """L-BFGS's latest steps, and how much the gradient fell over each."""

    def __init__(self, size: int) -> None:
        self._steps, self._changes = np.empty((2, _MEMORY, size))
        self._curvatures = np.empty(_MEMORY)
        self._n_added = 0

    def __len__(self) -> int:
        return min(self._n_added, _MEMORY)

    def clear(self) -> None:
        self._n_added = 0

    def add(self, step: FloatArray, change: FloatArray) -> None:
        """A step along which the surface does not curve down shows that the past misleads."""
        curvature = np.vdot(step, change)
        if not curvature > 0:
            self.clear()
            return
        row = self._n_added % _MEMORY
        self._steps[row], self._changes[row] = step.ravel(), change.ravel()
        self._curvatures[row] = curvature
        self._n_added += 1

    def direction(self, gradient: FloatArray, guess: Guess) -> FloatArray:
        """The two-loop recursion: from the newest step back, through the guess, and forward."""
        rows = np.arange(self._n_added - len(self), self._n_added) % _MEMORY
        history = rows, self._steps, self._changes, self._curvatures
        remainder = gradient.flatten()
        shares = _loop_back(remainder, *history)
        direction = guess(remainder.reshape(gradient.shape)).flatten()
        _loop_forward(direction, shares, *history)
        return direction.reshape(gradient.shape)


@jit
def _loop_back(
    vector: FloatArray,
    rows: IntArray,
    steps: FloatArray,
    changes: FloatArray,
    curvatures: FloatArray,
) -> FloatArray:
    shares = np.empty(len(steps))
    for row in rows[::-1]:
        shares[row] = dot(steps[row], vector) / curvatures[row]
        add_multiple(vector, -shares[row], changes[row])
    return shares


@jit
def _loop_forward(
    vector: FloatArray,
    shares: FloatArray,
    rows: IntArray,
    steps: FloatArray,
    changes: FloatArray,
    curvatures: FloatArray,
) -> None:
    for row in rows:
        add_multiple(vector, shares[row] - dot(changes[row], vector) / curvatures[row], steps[row])
