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

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError, suggest
from simstudy.summary.measure import Estimate
from simstudy.summary.remarks import LEFT_OUT

_FIRST_PILOT = 200
_PILOT_GROWTH = 4
_PILOT_SHARE = 1 / 8
_PILOT_FOR_NO_SPREAD = 3200
_Z = 1.645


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
            needs, unsure = np.zeros(n_conditions), np.zeros(n_conditions, dtype=bool)
            for name, estimate in run_pilot(sizes).items():
                variance = _cautious_variance(estimate).reshape(n_conditions, -1)
                worst = np.nan_to_num(variance).max(axis=1, initial=0)
                # A rare flag may have left no replications to judge by.
                unsure |= np.isinf(estimate.mcse).reshape(n_conditions, -1).any(axis=1)
                needs = np.maximum(needs, sizes * worst / self.targets[name] ** 2)
                unsure |= (variance == 0).any(axis=1)
            needs = np.clip(np.ceil(needs), self.minimum, self.maximum)
            fair = np.maximum(
                needs * _PILOT_SHARE, unsure * min(_PILOT_FOR_NO_SPREAD, self.maximum)
            )
            if not (grow := fair > 1.5 * sizes).any():
                return needs.astype(np.int64)
            sizes = np.where(grow, np.minimum(fair, _PILOT_GROWTH * sizes), sizes).astype(np.int64)

    def shortfalls(self, summary: Any) -> Iterator[str]:
        """A sentence for each target that the finished run has missed somewhere."""
        for name, target in self.targets.items():
            errors = summary[f"{name}_mcse"].to_numpy()
            if count := int((errors > target).sum()):
                yield (
                    f"{count:,} values of {name} have a Monte Carlo SE above {target:g}, up to "
                    f"{np.nanmax(errors):.2g}. At most {self.maximum:,} replications were allowed."
                )
            if name + LEFT_OUT in summary:
                starved = (summary[f"{name}_n"] < 2) & (summary[name + LEFT_OUT] > 0)
                if count := int(starved.sum()):
                    yield (
                        f"{count:,} values of {name} have no Monte Carlo SE, as where= leaves "
                        "them fewer than two replications. Raise min_replications to get more."
                    )


def _cautious_variance(estimate: Estimate) -> FloatArray:
    """An upper bound for the square of a pilot's Monte Carlo SE; NaN where there is none."""
    value, mcse = estimate.value, estimate.mcse
    n = np.where(estimate.n > 1, estimate.n, np.nan)
    binomial = value * (1 - value) / n
    # A rate's SE is least reliable just where it is small, and 0 if no event was seen. Wilson's
    # limit on the side towards one half covers both.
    is_rate = (mcse**2 >= 0.999 * binomial) & (mcse**2 <= 1.001 * binomial * n / (n - 1))
    events = np.where(is_rate, np.minimum(value, 1 - value) * n, np.nan)
    limit = (events + _Z**2 / 2 + _Z * np.sqrt(events * (1 - events / n) + _Z**2 / 4)) / (n + _Z**2)
    rate = np.minimum(limit, 0.5)
    return np.where(is_rate, rate * (1 - rate) / (n - 1), mcse**2 * (1 + 4 / np.sqrt(n)))
