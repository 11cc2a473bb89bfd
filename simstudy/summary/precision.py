"""How many replications each condition needs for a given Monte Carlo SE.

The number comes from a pilot that is left out of the estimate. Stopping when the estimate's own
SE is small enough would favour runs that happened to see few events, and bias rare rates.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError, suggest
from simstudy.proportions import wilson_interval
from simstudy.summary.formulas import Estimate
from simstudy.summary.measure import LEFT_OUT

_FIRST_PILOT = 200
_PILOT_SHARE = 1 / 8  # of the run that it asks for
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 4  # of a pilot, in one round
_PILOT_FOR_NO_SPREAD = 3200  # before a measure that has not varied is taken to be constant
_Z = 1.645  # for one-sided 95% limits
_UNDERSIZED = (
    "The replications that sized the run varied less than the run's own. Ask for a smaller SE, or "
    "raise min_replications."
)


@dataclass(frozen=True)
class Precision:
    """The largest Monte Carlo SE allowed for some measures, and bounds on the replications."""

    targets: Mapping[str, float]
    minimum: int
    maximum: int

    def check(self, measures: Mapping[str, object]) -> None:
        if not isinstance(self.targets, Mapping):
            raise InputError('mcse gives a target for each measure, as in {"bias": 0.001}.')
        for name, target in self.targets.items():
            if name not in measures:
                raise InputError(f'mcse: there is no measure "{name}". {suggest(name, measures)}')
            if not isinstance(target, Real) or not 0 < float(target) < math.inf:
                raise InputError(f'mcse: the target for "{name}" must be a positive number.')
        if self.minimum > self.maximum:
            raise InputError(
                f"min_replications ({self.minimum}) exceeds the maximum ({self.maximum})."
            )

    def size(
        self, n_conditions: int, run_pilot: Callable[[IntArray], Mapping[str, Estimate]]
    ) -> IntArray:
        """The replications for each condition, which depend on that condition's pilot alone.

        A pilot grows until it is a fair share of the run that it asks for.
        """
        sizes = np.full(n_conditions, min(_FIRST_PILOT, self.maximum))
        while True:
            needs, unsure = self._needs(sizes, run_pilot(sizes))
            least = np.where(unsure, min(_PILOT_FOR_NO_SPREAD, self.maximum), 0)
            fair = np.maximum(needs * _PILOT_SHARE, least)
            too_small = fair > _LEAST_GROWTH * sizes
            if not too_small.any():
                return needs
            # A small pilot overstates the need, so it grows by stages.
            grown = np.minimum(fair, _MOST_GROWTH * sizes).astype(np.int64)
            sizes = np.where(too_small, grown, sizes)

    def _needs(self, sizes: IntArray, pilot: Mapping[str, Estimate]) -> tuple[IntArray, BoolArray]:
        """The replications that each condition needs, and where its pilot saw too little."""
        needs, unsure = np.zeros(len(sizes)), np.zeros(len(sizes), dtype=bool)
        for name, estimate in pilot.items():
            # A condition has a value for each method and element. The least precise one decides.
            variance = _cautious_variance(estimate).reshape(len(sizes), -1)
            worst = np.nan_to_num(variance).max(axis=1, initial=0)
            # The variance falls in proportion to the replications.
            needs = np.maximum(needs, sizes * worst / self.targets[name] ** 2)
            # An infinite SE means that a rare flag has left no replications to judge by.
            starved = np.isinf(estimate.mcse).reshape(len(sizes), -1)
            unsure |= (starved | (variance == 0)).any(axis=1)
        return np.clip(np.ceil(needs), self.minimum, self.maximum).astype(np.int64), unsure

    def shortfalls(self, summary: Any) -> Iterator[str]:
        """A sentence for each target that the finished run has missed somewhere."""
        for name, target in self.targets.items():
            errors = summary[f"{name}_mcse"]
            is_capped = summary["n_planned"] >= self.maximum
            causes = {
                f"At most {self.maximum:,} replications were allowed.": is_capped,
                _UNDERSIZED: ~is_capped,
            }
            for cause, applies in causes.items():
                missed = errors.where((errors > target) & applies)
                if count := int(missed.count()):
                    values = "value of {} has" if count == 1 else "values of {} have"
                    yield (
                        f"{count:,} {values.format(name)} a Monte Carlo SE above {target:g}, up to "
                        f"{_above(float(missed.max()), target)}. {cause}"
                    )
            if name + LEFT_OUT in summary:
                starved = (summary[f"{name}_n"] < 2) & (summary[name + LEFT_OUT] > 0)
                if count := int(starved.sum()):
                    yield (
                        f"{count:,} values of {name} have no Monte Carlo SE, as where= leaves "
                        "them fewer than two replications. Raise min_replications to get more."
                    )


def _above(error: float, target: float) -> str:
    """With enough digits to show that it exceeds the target."""
    return next(text for digits in range(2, 18) if float(text := f"{error:.{digits}g}") > target)


def _cautious_variance(estimate: Estimate) -> FloatArray:
    """An upper bound for the square of a pilot's Monte Carlo SE; NaN where there is none."""
    n = np.where(estimate.n > 1, estimate.n, np.nan)
    # A variance from n normal values is off by about sqrt(2 / n) of itself. Allow nearly 3 times.
    padded = estimate.mcse**2 * (1 + 4 / np.sqrt(n))

    # A rate's SE is least reliable just where it is small, and 0 if no event was seen. Wilson's
    # limit on the side towards one half covers both.
    rarer = np.where(estimate.is_rate, np.minimum(estimate.value, 1 - estimate.value), np.nan)
    _, upper = wilson_interval(rarer, n, _Z)
    rate = np.minimum(upper, 0.5)
    return np.where(estimate.is_rate, rate * (1 - rate) / (n - 1), padded)
