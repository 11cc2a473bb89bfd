"""The shape of a distribution of ability: normal, or bent to follow the data.

The log density of a variable u is the standard normal's plus a row of bell-shaped bumps, each with
a height of its own. Ability is u, moved and stretched to the group's mean and SD. So the shape says
nothing about either, and with no heights it is normal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.errors import InputError

# Files of item parameters hold the heights, so these two define a stored format.
_CENTRES = np.linspace(-3.75, 3.75, 11)
_WIDTH = 0.75

N_HEIGHTS = len(_CENTRES)
_TALLEST = 100.0
_U = np.linspace(-9, 9, 289)


def _bumps(u: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each bump and its slope, on a new last axis."""
    distance = (u[..., None] - _CENTRES) / _WIDTH
    bumps = np.exp(-np.minimum(distance**2, 200) / 2)  # underflow is slow
    return bumps, -bumps * distance / _WIDTH


_BUMPS_AT_U = _bumps(_U)[0]


@dataclass(frozen=True)
class Shape:
    """A distribution with mean 0 and SD 1. Its methods take values z on that scale."""

    heights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.heights) not in (0, N_HEIGHTS) or not all(
            abs(height) <= _TALLEST for height in self.heights
        ):
            raise InputError(
                f"A flexible shape has {N_HEIGHTS} heights within ±{_TALLEST:g}, "
                f"not {list(self.heights)}."
            )

    @property
    def is_normal(self) -> bool:
        return not self.heights

    def log_density(self, z: FloatArray) -> FloatArray:
        """Up to a constant."""
        if self.is_normal:
            return -(z**2) / 2
        u = self._u(z)
        return np.asarray(_bumps(u)[0] @ self.heights - u**2 / 2)

    def log_slope(self, z: FloatArray) -> FloatArray:
        """The derivative of `log_density`."""
        if self.is_normal:
            return -z
        u = self._u(z)
        return np.asarray((_bumps(u)[1] @ self.heights - u) * self._moments[1])

    def weights(self, z: FloatArray) -> FloatArray:
        """The density, scaled to sum to 1."""
        return _scaled(self.log_density(z))

    def with_derivatives(self, z: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """`weights`, `log_slope`, and the derivatives of `log_density` laid out (height, z)."""
        if self.is_normal:
            return self.weights(z), -z, np.empty((0, len(z)))
        u, heights = self._u(z), np.array(self.heights)
        bumps, slopes = _bumps(u)
        slope = (slopes @ heights - u) * self._moments[1]
        # A height also changes u's mean and SD, and with them the u that each z stands for.
        standard = self.z_at(_U)
        shift = self._weights * standard @ _BUMPS_AT_U
        stretch = self._weights * (standard**2 - 1) / 2 @ _BUMPS_AT_U
        by_height = bumps.T + slope * (shift[:, None] + stretch[:, None] * z)
        return _scaled(bumps @ heights - u**2 / 2), slope, by_height

    def z_at(self, u: FloatArray) -> FloatArray:
        """Where values of u lie. Whatever the heights, u's tails beyond ±6 are the normal's."""
        mean, sd = self._moments
        return (u - mean) / sd

    @cached_property
    def detail(self) -> float:
        """The width in z of the narrowest peak that the density has: 1 for the normal."""
        if self.is_normal:
            return 1.0
        bend = -np.diff(_BUMPS_AT_U @ self.heights, 2) / (_U[1] - _U[0]) ** 2
        occupied = self._weights[1:-1] > 1e-6
        return float(min((1 + bend[occupied].max(initial=0)) ** -0.5, _WIDTH) / self._moments[1])

    @property
    def skewness(self) -> float:
        return 0.0 if self.is_normal else float(self._weights @ self.z_at(_U) ** 3)

    def _u(self, z: FloatArray) -> FloatArray:
        mean, sd = self._moments
        return mean + sd * z

    @cached_property
    def _weights(self) -> FloatArray:
        return _scaled(_BUMPS_AT_U @ self.heights - _U**2 / 2)

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """The mean and SD of u."""
        if self.is_normal:
            return 0.0, 1.0
        mean = float(self._weights @ _U)
        return mean, float(self._weights @ (_U - mean) ** 2) ** 0.5


NORMAL = Shape()


def _scaled(logs: FloatArray) -> FloatArray:
    density = np.exp(logs - logs.max())
    return np.asarray(density / density.sum())
