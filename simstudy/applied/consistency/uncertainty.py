"""How much the estimates owe to the sample on which the items were calibrated."""

import hashlib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simstudy.applied.calibration.tables import Populations, populations_of
from simstudy.applied.consistency.model import ACCOUNTED, IGNORED, ConsistencyModel, ignoring_dif
from simstudy.arrays import FloatArray
from simstudy.consistency import Population, analytic_classes, conditional_consistency
from simstudy.consistency.indices import Indices
from simstudy.consistency.intervals import probability_interval
from simstudy.consistency.population import PAPER_THETA
from simstudy.errors import InputError
from simstudy.irt.calibration import Calibration, ConvergenceError, Group
from simstudy.proportions import Z_95

# On the paper's 41 points accuracy jumps whenever one of them changes its true class, so only
# consistency has the slope there that the delta method needs.
SMOOTH = (
    *(("population", index) for index in Indices._fields),
    ("density", "consistency"),
    ("uniform", "consistency"),
)
EFFECT = "effect"
"""Of DIF: an index with it accounted for, less the same with it ignored."""
_CURVES_DRAWN = 400


class Uncertainty(NamedTuple):
    """Standard errors and 95% limits, each laid out as `smooth_indices` is."""

    se: FloatArray
    low: FloatArray
    high: FloatArray

    def holding(self, low: FloatArray, high: FloatArray) -> "Uncertainty":
        """With the limits stretched, where need be, to hold these."""
        return Uncertainty(self.se, np.fmin(self.low, low), np.fmax(self.high, high))


def uncertainty_of(model: ConsistencyModel, cuts: FloatArray) -> dict[str, Uncertainty]:
    """For each treatment of DIF and for its `EFFECT`, if the model was fitted here.

    The standard errors take the model as given. But the data chose it, by tests that can miss a
    shape of the trait or a biased item, and either moves the estimates by several SEs. So the
    limits allow for the models that those tests did not rule out.
    """
    if not model.calibrations:
        return {}
    indices = _Remembered(cuts)
    found, values = _wald(model, indices), _values(model, indices)
    if model.flexible is not None:
        with suppress(ConvergenceError):  # the data cannot carry a shape
            for name, wider in _wald(model.flexible, indices).items():
                found[name] = wider._replace(se=found[name].se).holding(values[name], values[name])
    for lenient in model.lenient:
        with suppress(InputError):  # a group is too small for so many items of its own
            for name, rival in _wald(lenient, indices).items():
                # Where no item is flagged the effect is 0, with no SE.
                exact = Uncertainty(np.full_like(rival.se, np.nan), values[name], values[name])
                found[name] = found.get(name, exact).holding(rival.low, rival.high)
    return found


def _values(model: ConsistencyModel, indices: "_Remembered") -> dict[str, FloatArray]:
    values = {dif: indices(groups) for dif, groups in model.populations.items()}
    return values | {EFFECT: values[model.best] - values[IGNORED]}


def _wald(model: ConsistencyModel, indices: "_Remembered") -> dict[str, Uncertainty]:
    """Limits on the logit scale for each group, and on their own scale for the differences."""
    fits = model.calibrations
    errors = dict.fromkeys(fits, _delta_se(fits[model.best], indices))
    if fits[IGNORED] is not fits[model.best]:
        errors |= _jackknife(fits[IGNORED], fits[ACCOUNTED], indices)
    found, groups, every_value = {}, slice(len(model.groups)), _values(model, indices)
    for name, se in errors.items():
        values = every_value[name]
        low, high = values - Z_95 * se, values + Z_95 * se
        if name != EFFECT:
            low[groups], high[groups] = probability_interval(values[groups], se[groups])
        found[name] = Uncertainty(se, low, high)
    return found


def smooth_indices(groups: Populations, cuts: FloatArray) -> FloatArray:
    """The analytic indices in `SMOOTH`: a row for each group, then each one less the first."""
    return _Remembered(cuts)(groups)


def _delta_se(calibration: Calibration, indices: "_Remembered") -> FloatArray:
    return calibration.delta_se(lambda groups: indices(populations_of(groups)))


def _jackknife(
    invariant: Calibration, partial: Calibration, indices: "_Remembered"
) -> dict[str, FloatArray]:
    """Standard errors with DIF ignored, and of its effect. Both rest on the two models.

    The two fits saw the same people, so each person's influence through them is added before it is
    squared. That is the infinitesimal jackknife, which a bootstrap approaches.
    """

    def both_treatments(groups: Sequence[Group]) -> list[FloatArray]:
        return [indices(ignoring_dif(invariant.groups, groups)), indices(populations_of(groups))]

    ignored, accounted = partial.influence(both_treatments)
    ignored += invariant.influence(lambda groups: indices(ignoring_dif(groups, partial.groups)))
    sample = partial.layout.sample

    def standard_error(influence: FloatArray) -> FloatArray:
        variance = np.zeros(influence.shape[:-1])
        for group, size in enumerate(sample.sizes):
            members = sample.group == group
            own, frequency = influence[..., members], sample.frequency[members]
            variance += (own - (own @ frequency / size)[..., None]) ** 2 @ frequency
        return np.sqrt(variance)

    return {IGNORED: standard_error(ignored), EFFECT: standard_error(accounted - ignored)}


@dataclass(frozen=True)
class _Remembered:
    """`smooth_indices`, computed once for each group that it meets.

    A nudge to one parameter leaves most groups as they were, and each nudge is made twice.
    """

    cuts: FloatArray
    known: dict[Hashable, list[float]] = field(default_factory=dict)

    def __call__(self, groups: Populations) -> FloatArray:
        by_group = np.array([self._of_group(group) for group in groups.values()])
        return np.concatenate([by_group, by_group[1:] - by_group[0]])

    def _of_group(self, group: Population) -> list[float]:
        tests = group.items, group.standard or group.items
        items = b"".join(part.tobytes() for t in tests for part in (t.a, t.b, t.c, t.scores))
        key = hashlib.blake2b(items).digest(), group.mean, group.sd, group.shape
        if key not in self.known:
            curve = conditional_consistency(analytic_classes(group.items, PAPER_THETA, self.cuts))
            on_grid = float(group.paper_weights @ curve), curve.mean()
            self.known[key] = [*group.indices(self.cuts), *on_grid]
        return self.known[key]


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
