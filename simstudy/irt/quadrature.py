"""Grids of abilities that are fine and wide enough for the test at hand."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray
from simstudy.errors import InputError
from simstudy.irt.curves import TINY
from simstudy.irt.items import Items
from simstudy.irt.shape import NORMAL, Shape

_MOST_NODES = 4096
_NODE_MULTIPLE = 16  # a grid is rounded up to this many nodes, which suits vector units
_LEAST_REACH = 6.0  # SDs from the mean
_PROBES = np.linspace(-12, 12, 49)  # SDs from the mean
_LOG_NEGLIGIBLE = -14.0


class NodeRange(NamedTuple):
    """Equally spaced nodes, on which the plain sum converges exponentially to the integral."""

    low: float
    high: float
    spacing: float

    @classmethod
    def needed(
        cls, items: Items, mean: ArrayLike, sd: ArrayLike, shapes: Sequence[Shape], length: int = 0
    ) -> "NodeRange":
        """A grid that resolves the posterior of any pattern, in one or more populations.

        `length` is the most items that one person takes, if not all.
        """
        means, sds = np.reshape(mean, (-1, 1)), np.reshape(sd, (-1, 1))
        if not (np.isfinite(means).all() and np.isfinite(sds).all() and (sds > 0).all()):
            raise InputError(
                f"Ability has mean {mean!s} and SD {sd!s}. Give numbers, the SD above 0."
            )
        z = [shape.z_at(_PROBES) for shape in shapes]
        probes = means + sds * z

        # The ends: the posteriors of the lowest and the highest pattern reach furthest out.
        table = items.probabilities(probes.ravel()).T
        every, rising, last = np.arange(len(items)), items.a > 0, items.n_categories - 1
        ends = table[np.stack([last * rising, last * ~rising]), every]
        extreme = np.log(np.maximum(ends, TINY)).sum(axis=1).reshape(2, *probes.shape)
        extreme += [shape.log_density(own) for shape, own in zip(shapes, z, strict=True)]
        reached = (extreme - extreme.max(axis=2, keepdims=True) > _LOG_NEGLIGIBLE).any(axis=0)
        covered = probes[reached | (np.abs(_PROBES) <= _LEAST_REACH)]

        # The spacing: a posterior is narrowest where the most informative items peak together.
        peak = np.sort(items.information(covered), axis=1)[:, -length:].sum(axis=1).max()
        narrowest = (sds.ravel() * [shape.detail for shape in shapes]).min()
        posterior_sd = (peak + narrowest**-2.0) ** -0.5
        # The error is near exp(-2 pi^2 sd^2 / h^2) for a normal curve, and exp(-2 pi^2 / (a h))
        # for a logistic one.
        spacing = min(posterior_sd, 1.3 / np.abs(items.a).max())
        return cls(covered.min(), covered.max(), spacing)

    def nodes(self) -> FloatArray:
        fewest = (self.high - self.low) / self.spacing + 1
        count = _NODE_MULTIPLE * math.ceil(fewest / _NODE_MULTIPLE)
        return np.linspace(self.low, self.high, min(count, _MOST_NODES))

    def is_served_by(self, nodes: FloatArray) -> bool:
        """Whether the nodes are as good as this grid's and as few, give or take a little."""
        slack = 0.05 * (self.high - self.low)
        fine = nodes[1] - nodes[0] <= 1.1 * self.spacing or len(nodes) == _MOST_NODES
        lean = len(nodes) <= 2 * len(self.nodes())
        return bool(
            fine and lean and nodes[0] <= self.low + slack and nodes[-1] >= self.high - slack
        )


def normal_quadrature(
    items: Items, mean: float = 0.0, sd: float = 1.0, shape: Shape = NORMAL
) -> tuple[FloatArray, FloatArray]:
    """Abilities and weights for averaging smooth functions of the items over a population.

    It is normal, unless `shape` bends it. The grid is finer than a likelihood needs, so that it
    also serves products of likelihoods, such as the probability of two scores from one person.
    """
    grid = NodeRange.needed(items, mean, sd, [shape])
    theta = grid._replace(spacing=grid.spacing / 2).nodes()
    return theta, shape.weights((theta - mean) / sd)
