"""How much the estimates owe to the sample on which the items were calibrated."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from simstudy.applied.calibration.tables import Populations, populations_of
from simstudy.applied.consistency.model import ACCOUNTED, IGNORED, ConsistencyModel, ignoring_dif
from simstudy.arrays import FloatArray
from simstudy.consistency import Population, analytic_classes, conditional_consistency
from simstudy.consistency.indices import Indices
from simstudy.consistency.intervals import probability_interval
from simstudy.consistency.population import PAPER_THETA
from simstudy.irt.calibration import Calibration, ConvergenceError
from simstudy.proportions import Z_95

# On the paper's 41 points accuracy jumps whenever one of them changes its true class, so only
# consistency has the slope there that the delta method needs.
SMOOTH = (
    *(("population", index) for index in Indices._fields),
    ("density", "consistency"),
    ("uniform", "consistency"),
)
_CURVES_DRAWN = 400


class Uncertainty(NamedTuple):
    """Standard errors and 95% limits, each laid out as `smooth_indices` is."""

    se: FloatArray
    low: FloatArray
    high: FloatArray


def uncertainty_of(model: ConsistencyModel, cuts: FloatArray) -> dict[str, Uncertainty]:
    """For each treatment of DIF, if the model was fitted here.

    A small sample that does not reject a normal trait has not shown one, and a shape that it
    misses moves the estimates by several of the normal's SEs. So the limits are then the flexible
    model's, stretched if need be to hold the estimate.
    """
    own = _wald(model, cuts)
    if model.flexible is not None:
        with suppress(ConvergenceError):  # the data cannot carry a shape
            for dif, wider in _wald(model.flexible, cuts).items():
                values = smooth_indices(model.populations[dif], cuts)
                low, high = np.minimum(wider.low, values), np.maximum(wider.high, values)
                own[dif] = Uncertainty(own[dif].se, low, high)
    return own


def _wald(model: ConsistencyModel, cuts: FloatArray) -> dict[str, Uncertainty]:
    """Limits on the logit scale for each group, and on their own scale for the differences."""
    fits = model.calibrations
    if not fits:
        return {}
    errors = dict.fromkeys(fits, standard_errors(fits[model.best], cuts))
    if fits[IGNORED] is not fits[model.best]:
        errors[IGNORED] = errors_ignoring_dif(fits[IGNORED], fits[ACCOUNTED], cuts)
    found, groups = {}, slice(len(model.groups))
    for dif, se in errors.items():
        values = smooth_indices(model.populations[dif], cuts)
        low, high = values - Z_95 * se, values + Z_95 * se
        low[groups], high[groups] = probability_interval(values[groups], se[groups])
        found[dif] = Uncertainty(se, low, high)
    return found


def smooth_indices(groups: Populations, cuts: FloatArray) -> FloatArray:
    """The analytic indices in `SMOOTH`: a row for each group, then each one less the first."""
    return _indices_near(groups, cuts)(groups)


def standard_errors(calibration: Calibration, cuts: FloatArray) -> FloatArray:
    """Of `smooth_indices`, by the delta method."""
    indices = _indices_near(populations_of(calibration.groups), cuts)
    return calibration.delta_se(lambda groups: indices(populations_of(groups)))


def errors_ignoring_dif(
    invariant: Calibration, partial: Calibration, cuts: FloatArray
) -> FloatArray:
    """The same for the first model's items with the second's abilities.

    Both fits saw the same people, so each person's influence through the two is added before it is
    squared. That is the infinitesimal jackknife, which a bootstrap approaches.
    """
    indices = _indices_near(ignoring_dif(invariant.groups, partial.groups), cuts)
    influence = invariant.influence(lambda groups: indices(ignoring_dif(groups, partial.groups)))
    influence += partial.influence(lambda groups: indices(ignoring_dif(invariant.groups, groups)))
    sample, variance = partial.layout.sample, np.zeros(influence.shape[:-1])
    for group, size in enumerate(sample.sizes):
        members = sample.group == group
        own, frequency = influence[..., members], sample.frequency[members]
        variance += (own - (own @ frequency / size)[..., None]) ** 2 @ frequency
    return np.sqrt(variance)


def _indices_near(centre: Populations, cuts: FloatArray) -> Callable[[Populations], FloatArray]:
    """`smooth_indices`, skipping a group that a nudge to one parameter leaves as it was."""

    def of_group(group: Population) -> list[float]:
        curve = conditional_consistency(analytic_classes(group.items, PAPER_THETA, cuts))
        return [*group.indices(cuts), float(group.paper_weights @ curve), curve.mean()]

    known = {name: of_group(group) for name, group in centre.items()}

    def indices(groups: Populations) -> FloatArray:
        rows = [
            known[name] if own == centre[name] else of_group(own) for name, own in groups.items()
        ]
        by_group = np.array(rows)
        return np.concatenate([by_group, by_group[1:] - by_group[0]])

    return indices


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
