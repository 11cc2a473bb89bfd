"""How much the estimates owe to the sample on which the items were calibrated."""

from collections.abc import Sequence

import numpy as np

from simstudy.applied.calibration_tables import Populations, populations_of
from simstudy.arrays import FloatArray
from simstudy.consistency import analytic_classes, conditional_consistency
from simstudy.consistency.indices import Indices
from simstudy.consistency.population import PAPER_THETA
from simstudy.irt.calibration import Calibration, Group

# On the paper's 41 points accuracy jumps whenever one of them changes its true class, so only
# consistency has the slope there that the delta method needs.
SMOOTH = (
    *(("population", index) for index in Indices._fields),
    ("density", "consistency"),
    ("uniform", "consistency"),
)
_CURVES_DRAWN = 400


def smooth_indices(groups: Populations, cuts: FloatArray) -> FloatArray:
    """The analytic indices in `SMOOTH`: a row for each group, then each one less the first."""
    rows = []
    for population in groups.values():
        curve = conditional_consistency(analytic_classes(population.items, PAPER_THETA, cuts))
        rows.append([*population.indices(cuts), population.paper_weights @ curve, curve.mean()])
    by_group = np.array(rows)
    return np.concatenate([by_group, by_group[1:] - by_group[0]])


def standard_errors(calibration: Calibration, cuts: FloatArray) -> FloatArray:
    """Of `smooth_indices`, by the delta method."""

    def statistic(groups: Sequence[Group]) -> FloatArray:
        return smooth_indices(populations_of(groups), cuts)

    return calibration.delta_se(statistic)


def conditional_band(
    rng: np.random.Generator, calibration: Calibration, theta: FloatArray, cuts: FloatArray
) -> FloatArray:
    """Pointwise 95% limits of conditional consistency, shaped (group, low or high, ability).

    The curve is flat at its lowest point, where the delta method would find no uncertainty, so
    these come from draws of the item parameters.
    """
    curves = [
        [conditional_consistency(analytic_classes(group.items, theta, cuts)) for group in groups]
        for groups in calibration.draw(rng, _CURVES_DRAWN)
    ]
    return np.asarray(np.quantile(curves, [0.025, 0.975], axis=0).swapaxes(0, 1))
