"""What a measure was at the values that a search has tried, and what that shows without a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray

CLEAR, CERTAIN = 3.0, 5.0  # standard errors
SURE = 240  # replications at each value that a verdict rests on
AMPLE = 30_000  # replications at a value, after which what they do not show is given up
_BORROWED = 10  # replications
_BEST_KNOWN = 8  # points

More = Counter[float]  # The further replications that are wanted at each value.


class Change(NamedTuple):
    """From one point to a later one, in standard errors."""

    z: float
    first: int
    second: int


@dataclass(frozen=True)
class Points:
    """In the order of the setting.

    Attributes
    ----------
    count
        The replications that were run. The measure used `n` of them.
    variance
        Of one replication's contribution; unlike `mcse`, it is not 0 by mere chance.
    """

    setting: FloatArray
    count: IntArray
    value: FloatArray
    mcse: FloatArray
    n: IntArray
    variance: FloatArray
    is_rate: bool

    @classmethod
    def of(
        cls,
        setting: Sequence[float],
        count: IntArray,
        value: FloatArray,
        mcse: FloatArray,
        n: IntArray,
        target: float,
    ) -> "Points":
        """Any measure counts as a rate if it has a rate's SEs, as the mean of a flag does."""
        known = np.isfinite(value) & (n > 1)
        share, variance = value[known], np.square(mcse) * n.astype(float)
        is_binomial = np.allclose(variance[known], share * (1 - share), rtol=1.01 / (n[known] - 1))
        is_rate = is_binomial and known.any() and 0 < target < 1
        if (noisy := np.flatnonzero(variance > 0)).size:
            variance = _steadied(variance, n, noisy)
        return cls(np.array(setting, dtype=float), count, value, mcse, n, variance, bool(is_rate))

    def __len__(self) -> int:
        return len(self.setting)

    def __getitem__(self, chosen: Any) -> "Points":
        arrays = {each.name: getattr(self, each.name)[chosen] for each in fields(self)[:-1]}
        return Points(**arrays, is_rate=self.is_rate)

    @property
    def usable(self) -> "Points":
        return self[np.isfinite(self.value) & np.isfinite(self.mcse)]

    @property
    def spread(self) -> float:
        """The SD of one replication's contribution, pooled over the points."""
        return float(np.sqrt(np.average(self.variance, weights=self.n)))

    @property
    def moves_in_steps(self) -> bool:
        """Whether the best known points are whole or repeat each other, as medians of counts do."""
        best = self.value[np.argsort(self.n, kind="stable")[-_BEST_KNOWN:]]
        are_whole, are_tied = np.mean(best % 1 == 0) >= 0.5, len(set(best)) < len(best) - 1
        return not self.is_rate and bool(are_whole or are_tied)

    def above(self, target: float) -> FloatArray:
        """By how many standard errors each point lies above a target."""
        score, error = self._stabilised
        return _ratio(score - (np.arcsin(np.sqrt(target)) if self.is_rate else target), error)

    def hits(self, target: float) -> BoolArray:
        """Which points are at a target beyond doubt, as a median of counts can be."""
        return np.asarray((self.above(target) == 0) & (self.mcse == 0))

    def raised_to(self, counts: IntArray | int) -> More:
        lacking = (counts - self.count).tolist()
        return +Counter(dict(zip(self.setting.tolist(), lacking, strict=True)))

    def doubled(self) -> More:
        return self.raised_to(2 * self.count)

    def clearest_changes(self) -> tuple[Change, Change]:
        """The clearest rise and the clearest fall, each with a z of 0 or more."""
        score, error = self._stabilised
        rises = np.triu(_ratio(score - score[:, None], np.hypot(error, error[:, None])))
        rise, fall = (
            Change(float(z.max()), *divmod(int(z.argmax()), len(self))) for z in (rises, -rises)
        )
        return rise, fall

    @cached_property
    def _stabilised(self) -> tuple[FloatArray, FloatArray]:
        """Values and SEs. Anscombe's arcsine gives a rate an honest SE even at 0 or 1."""
        if not self.is_rate:
            return self.value, np.sqrt(self.variance / self.n)
        share = (self.n * self.value + 3 / 8) / (self.n + 3 / 4)
        return np.arcsin(np.sqrt(share)), 0.5 / np.sqrt(self.n + 0.5)


def _steadied(variance: FloatArray, n: IntArray, noisy: IntArray) -> FloatArray:
    """A few replications miss what is rare, so each variance borrows from its noisier neighbour."""
    around = np.interp(np.arange(-1, len(variance) + 1), noisy, variance[noisy])
    borrowed = np.maximum(around[:-2], around[2:])
    steadied: FloatArray = (n * variance + _BORROWED * borrowed) / (n + _BORROWED)
    return steadied


def _ratio(difference: FloatArray, error: FloatArray) -> FloatArray:
    """With no error, any difference but rounding is certain."""
    difference = np.where(np.abs(difference) > 1e-12 * np.abs(difference).max(), difference, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0.0, difference / error)
