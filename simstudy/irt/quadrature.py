"""Grids of abilities that are fine and wide enough for the test at hand."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray
from simstudy.errors import InputError
from simstudy.irt.curves import TINY
from simstudy.irt.items import Items
from simstudy.irt.lanes import WIDTH

_MOST_NODES = 4096
_LEAST_REACH = 6.0  # SDs from the mean
_PROBES = np.linspace(-12, 12, 49)  # SDs from the mean
_LOG_NEGLIGIBLE = -14.0


class Grid(NamedTuple):
    """Equally spaced nodes, on which the plain sum converges exponentially to the integral."""

    low: float
    high: float
    spacing: float

    @classmethod
    def needed(cls, items: Items, mean: ArrayLike, sd: ArrayLike, length: int = 0) -> "Grid":
        """A grid that resolves the posterior of any pattern, in one or more normal populations.

        `length` is the most items that one person takes, if not all.
        """
        means, sds = np.reshape(mean, (-1, 1)), np.reshape(sd, (-1, 1))
        if not (np.isfinite(means).all() and np.isfinite(sds).all() and (sds > 0).all()):
            raise InputError(
                f"Ability has mean {mean!s} and SD {sd!s}. Give numbers, the SD above 0."
            )
        probes = means + sds * _PROBES
        table = items.probabilities(probes.ravel()).T
        every, rising, last = np.arange(len(items)), items.a > 0, items.n_categories - 1
        ends = table[np.stack([last * rising, last * ~rising]), every]
        extreme = np.log(np.maximum(ends, TINY)).sum(axis=1).reshape(2, *probes.shape)
        extreme -= _PROBES**2 / 2
        reached = (extreme - extreme.max(axis=2, keepdims=True) > _LOG_NEGLIGIBLE).any(axis=0)
        covered = probes[reached | (np.abs(_PROBES) <= _LEAST_REACH)]

        peak = np.sort(items.information(covered), axis=1)[:, -length:].sum(axis=1).max()
        posterior_sd = (peak + sds.min() ** -2.0) ** -0.5
        # The error is near exp(-2 pi^2 sd^2 / h^2) for a normal curve, and exp(-2 pi^2 / (a h))
        # for a logistic one.
        spacing = min(posterior_sd, 1.3 / np.abs(items.a).max())
        return cls(covered.min(), covered.max(), spacing)

    def nodes(self) -> FloatArray:
        count = WIDTH * math.ceil(((self.high - self.low) / self.spacing + 1) / WIDTH)
        return np.linspace(self.low, self.high, min(count, _MOST_NODES))

    def is_served_by(self, nodes: FloatArray) -> bool:
        """Whether the nodes are as good as this grid's and as few, give or take a little."""
        slack = 0.05 * (self.high - self.low)
        fine = nodes[1] - nodes[0] <= 1.1 * self.spacing or len(nodes) == _MOST_NODES
        lean = len(nodes) <= 2 * len(self.nodes())
        return bool(
            fine and lean and nodes[0] <= self.low + slack and nodes[-1] >= self.high - slack
        )


def normal_weights(z: FloatArray) -> FloatArray:
    """The standard normal density, scaled to sum to 1 along the last axis."""
    squares = z**2
    density = np.exp((squares.min(axis=-1, keepdims=True) - squares) / 2)
    return np.asarray(density / density.sum(axis=-1, keepdims=True))


def normal_quadrature(
    items: Items, mean: float = 0.0, sd: float = 1.0
) -> tuple[FloatArray, FloatArray]:
    """Abilities and weights for averaging smooth functions of the items over a normal population.

    The grid is finer than a likelihood needs, so that it also serves products of likelihoods, such
    as the probability of two scores from the same person.
    """
    grid = Grid.needed(items, mean, sd)
    theta = grid._replace(spacing=grid.spacing / 2).nodes()
    return theta, normal_weights((theta - mean) / sd)
