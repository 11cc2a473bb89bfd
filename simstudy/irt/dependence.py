"""Local dependence: items whose answers have more in common than ability explains."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special
from scipy.sparse import coo_array, csgraph

from simstudy.arrays import FloatArray
from simstudy.irt.calibration import Calibration
from simstudy.irt.calibration.moments import (
    MOST_MOMENTS,
    group_moments,
    pooled_keys,
    pooled_residuals,
)

_LEVEL = 0.05
# A tenth more error variance overstates a consistency of .86 by about .007.
_RATIO_THAT_MATTERS = 1.1


@dataclass(frozen=True)
class Dependence:
    """The sets of items that depend most on each other, and the effect on the summed score."""

    testlets: tuple[tuple[str, ...], ...] = ()
    error_ratio: float = math.nan
    """The summed score's error variance with the dependence, over the model's.

    It is NaN where there are too few items or complete answers to tell, or too many items.
    """

    @property
    def matters(self) -> bool:
        return self.error_ratio > _RATIO_THAT_MATTERS

    @property
    def warning(self) -> str:
        """What a reader must be told, or nothing."""
        if not self.matters:
            return ""
        sets = "; ".join(", ".join(testlet) for testlet in self.testlets)
        return (
            f"Some items have more in common than the trait explains (most of all {sets}). If "
            "what they share changes between occasions, the summed score's error variance is "
            f"about {self.error_ratio - 1:.0%} more than the model says."
        )


def local_dependence(calibration: Calibration) -> Dependence:
    """Find the pairs of items that covary too much or too little (docs/methods.md)."""
    groups = [group for group in group_moments(calibration) if group.n]
    if not groups or len(keys := pooled_keys(groups)) > MOST_MOMENTS:
        return Dependence()
    residuals, pairs = pooled_residuals(groups), np.flatnonzero(keys >= 0)
    if residuals.df < 1:
        return Dependence()
    try:
        system = residuals.whitened(np.eye(len(keys), len(pairs), k=-pairs[0]))
    except linalg.LinAlgError:
        return Dependence()
    # Take out what a change of the model's own parameters could explain.
    derivatives, rest = np.hsplit(system, [residuals.derivatives.shape[1]])
    basis = linalg.qr(derivatives, mode="economic")[0]
    rest = rest - basis @ (basis.T @ rest)
    # A testlet also leaves its items too unlike the others, which can lead the search astray. So
    # a second search favours pairs that are too alike, and the simpler account is kept.
    accounts = [_misfitting_pairs(rest, residuals.df, unlikeness) for unlikeness in (1, 0.5)]
    chosen, excess = min(accounts, key=lambda account: len(account[0]))

    names = calibration.layout.sample.names
    errors = np.zeros(len(names))
    for group in groups:
        errors[calibration.layout.item[group.columns]] += group.n * group.variance @ group.weights
    # Testlets are the clusters of items that the strongest residual correlations join.
    left, right = np.divmod(keys[pairs[chosen]], len(names))
    correlation = excess / np.sqrt(errors[left] * errors[right])
    strong = correlation > correlation.max(initial=0) / 2
    links = coo_array((correlation[strong], (left[strong], right[strong])), (len(names),) * 2)
    cluster = csgraph.connected_components(links, directed=False)[1]
    testlets = tuple(
        tuple(names[item] for item in np.flatnonzero(cluster == label))
        for label in np.flatnonzero(np.bincount(cluster) > 1)
    )
    # The model took the excess for true variance, and so overrated each item's own share too.
    hidden = 2 * excess.sum() * len(names) / (len(names) - 1)
    return Dependence(testlets, float(1 + hidden / errors.sum()))


def _misfitting_pairs(
    system: FloatArray, df: int, unlikeness: float
) -> tuple[list[int], FloatArray]:
    """If the model misfits, give the worst pair a covariance of its own, again and again.

    Returns those pairs and their covariances. The last column of `system` is the residuals, and
    the others are what a unit of each pair's covariance would add to them. `unlikeness` is the
    weight given to a pair that covaries too little.
    """
    effects, residuals = system[:, :-1], system[:, -1]
    chosen: list[int] = []
    left = effects.copy()
    negligible = 1e-6 * np.linalg.norm(effects, axis=0).max()
    p_overall = special.chdtrc(df, residuals @ residuals)
    while True:
        lengths = np.linalg.norm(left, axis=0)
        z = residuals @ left / np.where(lengths > negligible, lengths, np.inf)
        p = 2 * special.ndtr(-np.abs(z))
        # The model fits if it passes both an overall test and Bonferroni's, at half the level each.
        fits = not chosen and min(p_overall, p.min() * len(p)) > _LEVEL / 2
        if fits or p.min() > _LEVEL:
            return chosen, np.linalg.pinv(effects[:, chosen]) @ residuals
        worst = int(np.where(p <= _LEVEL, np.maximum(z, -unlikeness * z), 0).argmax())
        chosen.append(worst)
        direction = left[:, worst] / lengths[worst]
        left -= np.outer(direction, direction @ left)
