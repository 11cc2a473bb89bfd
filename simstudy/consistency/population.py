"""A group of people, the items as they work for it, and ways to average over its abilities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.estimators import analytic_classes, checked_cuts, classify, rudner_classes
from simstudy.consistency.indices import Indices, marginal_indices
from simstudy.errors import InputError
from simstudy.irt import Items, ability_at_score, information
from simstudy.irt.shape import NORMAL, Shape

if TYPE_CHECKING:
    from simstudy.irt.calibration import Group

PAPER_THETA = np.arange(-20, 21) / 10
_REACH = 8  # SDs each side of a normal's mean; 1e-15 of the people lie beyond
_MOST_PANELS = 1000
_MOST_AT_ONCE = 4096  # abilities, each with a whole distribution of scores
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(6)


class Quadrature(NamedTuple):
    """Abilities and weights for averaging over a population."""

    theta: FloatArray
    weights: FloatArray  # they sum to 1


def density_weights(z: FloatArray) -> FloatArray:
    """The standard normal density at `z`, scaled to sum to 1."""
    return NORMAL.weights(z)


@dataclass(frozen=True)
class Population:
    """People who answer `items`. Their abilities are normal, unless `shape` says otherwise."""

    items: Items
    mean: float = 0.0
    sd: float = 1.0
    shape: Shape = NORMAL
    standard: Items | None = None
    """The items that define the true classes, if not `items`: the reference group's."""

    @classmethod
    def of(cls, group: "Group") -> Self:
        """One of a calibration's groups."""
        return cls(group.items, group.mean, group.sd, group.shape)

    def theta(self, z: ArrayLike) -> FloatArray:
        """The abilities that lie `z` SDs from the mean."""
        return np.asarray(self.mean + self.sd * np.asarray(z, dtype=float))

    @property
    def paper_weights(self) -> FloatArray:
        """The group's density on the paper's 41 points."""
        return self.shape.weights((PAPER_THETA - self.mean) / self.sd)

    def true_class(self, theta: FloatArray, cuts: FloatArray) -> IntArray:
        """The class that holds the expected summed score on the standard, at each ability."""
        # An ability exactly at a cut is not to fall below it by rounding.
        return classify((self.standard or self.items).expected_score(theta) + 1e-11, cuts)

    def true_cuts(self, cuts: ArrayLike) -> FloatArray:
        """The abilities at which the true class changes."""
        return ability_at_score(self.standard or self.items, cuts)

    def quantiles(self, normal_scores: FloatArray) -> FloatArray:
        """The abilities that have as many people below them as these standard normal values."""
        if self.shape.is_normal:
            return self.theta(normal_scores)
        z = self.shape.z_at(np.linspace(-_REACH, _REACH, 2001))
        weights = self.shape.weights(z)
        return self.theta(np.interp(special.ndtr(normal_scores), weights.cumsum() - weights / 2, z))

    def indices(self, cuts: ArrayLike) -> Indices:
        """Consistency, accuracy and the rest, by the analytic estimator, over the whole group."""
        ordered = checked_cuts(self.items, cuts)
        theta, weights = self.quadrature(ordered)
        classes = analytic_classes(self.items, theta, ordered)
        return marginal_indices(classes, self.true_class(theta, ordered), weights)

    def sample_indices(self, cuts: ArrayLike, theta: ArrayLike, counts: ArrayLike = 1) -> Indices:
        """The same over people with the abilities `theta`: Lee's (2010) P method."""
        ordered = checked_cuts(self.items, cuts)
        distinct, at = np.unique(np.ravel(theta), return_inverse=True)
        people = np.bincount(at, np.broadcast_to(counts, len(at)))
        parts = np.array_split(distinct, 1 + len(distinct) // _MOST_AT_ONCE)
        classes = np.concatenate([analytic_classes(self.items, part, ordered) for part in parts])
        true_class = np.concatenate([self.true_class(part, ordered) for part in parts])
        return marginal_indices(classes, true_class, people / people.sum())

    def rudner_indices(self, cuts: ArrayLike) -> Indices:
        """By Rudner's estimator, with each cut moved to the ability that expects that score."""
        ordered = checked_cuts(self.items, cuts)
        theta_cuts = self.true_cuts(ordered)
        if not (finite := np.isfinite(theta_cuts)).all():
            raise InputError(f"No ability has an expected score of {ordered[~finite][0]:g}.")
        theta, weights = self.quadrature(ordered)
        classes = rudner_classes(self.items, theta, theta_cuts)
        return marginal_indices(classes, classify(theta, theta_cuts), weights)

    def grids(self, cuts: ArrayLike) -> dict[str, Quadrature]:
        """The whole integral, and the paper's weighted and unweighted 41 points on -2 to 2."""
        return {
            "population": self.quadrature(cuts),
            "density": Quadrature(PAPER_THETA, self.paper_weights),
            "uniform": Quadrature(PAPER_THETA, np.full(len(PAPER_THETA), 1 / len(PAPER_THETA))),
        }

    def quadrature(self, cuts: ArrayLike = ()) -> Quadrature:
        """Gauss-Legendre panels over the whole population.

        Accuracy jumps where the true class changes, so a panel ends at each cut's ability.
        """
        jumps = (self.true_cuts(cuts) - self.mean) / self.sd
        edges = self.panel_edges()
        edges = np.union1d(edges, jumps[(jumps > edges[0]) & (jumps < edges[-1])])
        half_widths = np.diff(edges)[:, None] / 2
        z = (edges[:-1, None] + half_widths * (1 + _NODES)).ravel()
        weights = (half_widths * _NODE_WEIGHTS).ravel() * self.shape.weights(z)
        return Quadrature(self.theta(z), weights / weights.sum())

    def panel_edges(self) -> FloatArray:
        """Values of z no further apart than the smallest standard error of measurement."""
        probes = np.append(self.theta(np.linspace(-4, 4, 33)), np.nanmedian(self.items.b))
        sharpness = max(
            np.sqrt(information(self.items, probes).max()), np.abs(self.items.a).max() / 2
        )
        low, high = self.shape.z_at(np.array([-_REACH, _REACH]))
        n_panels = np.ceil((high - low) * max(self.sd * sharpness, 1 / self.shape.detail))
        return np.linspace(low, high, int(min(n_panels, _MOST_PANELS)) + 1)
