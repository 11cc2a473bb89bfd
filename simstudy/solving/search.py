"""The search for one crossing. It asks for replications, and knows nothing of how they are run.

It surveys the range, settles what it can without a model (the direction, and whether the target is
in range), and then samples near the crossing in plans that each triple its replications. The
tolerance decides only where in a plan it stops, so a tighter one repeats the path and goes on.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.solving.axis import Axis
from simstudy.solving.curve import Curve, fit_curve, linked, spread_of
from simstudy.solving.points import Change, Points

SOLVED, BELOW, ABOVE, NOT_MONOTONE = "solved", "below range", "above range", "not monotone"
NO_VALUES = ""

_FIRST = 30  # replications at a new value
_SURE = 240  # at each value that a verdict of no solution rests on
_TREND = 1920  # at each end, to tell on which side of the range a crossing lies
_FLAT = 30_000  # at each end, before a measure with no trend is given up
_SUSPECT, _CLEAR, _CERTAIN = 2.0, 3.0, 5.0  # standard errors
_STEEP = 2.0  # SDs of a replication, from one point to the next
_PORTIONS = 24  # of a plan
_KNOWN_SLOPE = 6.0  # standard errors. With less, stopping would favour a slope that is too steep.
_MISFIT, _CERTAIN_MISFIT = 0.005, 1e-5  # p-values
_COARSE = 0.3  # bends from one whole value to the next
_AT_AN_END = 4  # How much finer than the tolerance it looks, to tell if a crossing is in range.

More = Counter[float]  # The further replications that are wanted at each value.


class Answer(NamedTuple):
    status: str
    low: float = math.nan
    crossing: float = math.nan
    high: float = math.nan
    sign: int = 1
    is_precise: bool = True


@dataclass(frozen=True)
class Search:
    """`most` is the limit on its replications, over all values."""

    axis: Axis
    target: float
    tolerance: float
    most: int

    def run(self) -> Generator[More, Points, Answer]:
        """Yields what it wants next, and is sent all its points so far."""
        tried = yield Counter(dict.fromkeys(self.axis.survey(), _FIRST))
        while True:
            if len(points := tried.usable) < 2:
                if not (more := self._towards_the_unusable(tried)):
                    return Answer(NO_VALUES)
                tried = yield more
                continue
            rise, fall = points.clearest_changes()
            sign = _direction(points, rise, fall)
            verdict = self._without_a_model(tried, rise, fall, sign)
            if isinstance(verdict, Answer):
                return verdict
            if verdict and tried.count.sum() + verdict.total() > self.most:
                return Answer(NOT_MONOTONE, is_precise=False)
            if verdict:
                tried = yield verdict
                continue

            curve = fit_curve(points, self.axis, self.target, sign)
            if _is_in_a_gap(tried, centre := self.axis.value(curve.centre)):
                verdict = self._beside_a_gap(tried, centre)
            elif curve.misfit < _MISFIT:
                verdict = self._despite_a_misfit(points, curve, min(rise, fall), sign)
            if isinstance(verdict, Answer):
                return verdict
            if verdict:
                tried = yield verdict
                continue

            portion = max(_FIRST // 2, 2 * int(tried.count.sum()) // _PORTIONS)
            plan = curve.best_values(self._usable_axis(tried), portion, _PORTIONS)
            while plan and curve.misfit >= _MISFIT:
                if _is_in_a_gap(tried, self.axis.value(curve.centre)):
                    break
                used = int(tried.count.sum())
                wanted = min(used * (self._shortfall(curve, used) - 1), self.most - used)
                if wanted <= 0 or used + portion > self.most:
                    return self._answer(curve, sign, is_precise=wanted <= 0 < self.most - used)
                count = min(math.ceil(wanted / portion), (self.most - used) // portion)
                tried = yield Counter({k: n * portion for k, n in Counter(plan[:count]).items()})
                if plan := plan[count:]:
                    curve = fit_curve(tried.usable, self.axis, self.target, sign)

    def _without_a_model(
        self, tried: Points, rise: Change, fall: Change, sign: int
    ) -> Answer | More:
        """A verdict, or the replications that one needs; or none, if a curve is to be fitted."""
        points = tried.usable
        if min(rise.z, fall.z) >= _CLEAR:
            involved = points[[*rise[1:], *fall[1:]]]
            if min(rise.z, fall.z) >= _CERTAIN:
                return _made_sure(involved) or Answer(NOT_MONOTONE)
            return _doubled(points[[*min(rise, fall)[1:]]])

        beyond = sign * points.above(self.target)
        for status, shortfalls in {ABOVE: -beyond, BELOW: beyond[::-1]}.items():
            if shortfalls[-1] >= _CLEAR and (shortfalls > -_CLEAR).all():
                end = -1 if status == ABOVE else 0
                if more := self._towards_the_unusable(tried) or _made_sure(points):
                    return more
                if shortfalls[-1] < _CERTAIN:
                    return _doubled(points[[end]])
                if points.setting[end] != tried.setting[end]:
                    return Answer(NO_VALUES)
                return _out_of_range(points, status, max(rise, fall), sign)

        if max(rise.z, fall.z) < _CLEAR:
            ends = points[[0, -1]]
            if ends.count.min() >= _FLAT or not points.mcse.any():
                return _made_sure(points) or Answer(NOT_MONOTONE, is_precise=False)
            return _made_sure(points) or _doubled(ends)

        first, last = _bracket(beyond)
        low, high = points.setting[[first, last]]
        if last == first + 1 and ((low < tried.setting) & (tried.setting < high)).any():
            return self._beside_a_gap(tried, (low + high) / 2)
        if verdict := self._across_a_steep_part(points[first : last + 1], sign):
            return verdict
        # A second crossing would show as a point that is not clearly on the side where it belongs.
        expected = np.sign(np.arange(len(points)) - (first + last) / 2)
        is_outside = np.abs(np.arange(len(points)) - (first + last) / 2) > (last - first) / 2
        is_doubtful = is_outside & (expected * beyond < 1) & (points.count < points.count.max())
        return _doubled(points[is_doubtful & np.isin(points.setting, self.axis.survey())])

    def _across_a_steep_part(self, bracket: Points, sign: int) -> Answer | More | None:
        """Bisect where noise is too slight to matter, as for an exact or a jumping measure."""
        values = linked(bracket.value, bracket.is_rate)
        is_exact = not bracket.is_rate and not bracket.mcse.any()
        if is_exact and len(hits := bracket.setting[bracket.above(self.target) == 0]):
            return Answer(SOLVED, hits[0], hits[0 if sign > 0 else -1], hits[-1], sign)
        if len(bracket) > 2 or abs(values[-1] - values[0]) <= _STEEP * spread_of(bracket):
            return None
        low, high = bracket.setting.tolist()
        start, stop = self.axis.place(bracket.setting)
        crossing = self._interpolated(bracket)
        is_narrow = self.axis.relative_half_width(start, crossing, stop) <= self.tolerance
        middle = self.axis.between(low, high)
        if middle is None or (is_narrow and not self.axis.unit):
            return _made_sure(bracket) or Answer(SOLVED, low, self.axis.value(crossing), high, sign)
        return Counter({middle: _FIRST})

    def _beside_a_gap(self, tried: Points, value: float) -> Answer | More:
        """The crossing seems to lie where the measure has no values. See whether it does."""
        points = tried.usable
        after = int(np.searchsorted(points.setting, value))
        edges = points[max(after - 1, 0) : after + 1]
        doubtful = edges[np.abs(edges.above(self.target)) < _CLEAR]
        more = self._towards_the_unusable(tried) or _doubled(doubtful)
        is_affordable = tried.count.sum() + more.total() <= self.most
        return more if more and is_affordable else Answer(NO_VALUES)

    def _despite_a_misfit(
        self, points: Points, curve: Curve, turn: Change, sign: int
    ) -> Answer | More:
        if 2 * points.count.sum() < self.most:
            # A saw-toothed curve does not fit, and is to be shown up as not monotone.
            if turn.z >= _SUSPECT:
                return _doubled(points[[turn.first, turn.second]])
            if curve.misfit > _CERTAIN_MISFIT:  # More replications wash out a fluke.
                return _doubled(points[np.isin(points.setting, curve.worst_fitted)])
        return self._narrowed(points, sign)

    def _narrowed(self, points: Points, sign: int) -> Answer | More:
        """Where no smooth curve fits, as at a jump: close in from both sides, with no model."""
        first, last = _bracket(sign * points.above(self.target))
        bracket = points[first : last + 1]
        low, high = bracket.setting[[0, -1]].tolist()
        start, stop = self.axis.place(bracket.setting[[0, -1]])
        crossing = self._interpolated(bracket[[0, -1]])
        is_precise = self.axis.relative_half_width(start, crossing, stop) <= self.tolerance
        more = _doubled(bracket[1:-1])
        for pair in (bracket.setting[:2], bracket.setting[-2:]):
            if (middle := self.axis.between(*pair)) is not None:
                more[middle] = int(bracket.count.max())
        if is_precise or not more or points.count.sum() + more.total() > self.most:
            return Answer(
                SOLVED, low, self.axis.value(crossing), high, sign, is_precise or not more
            )
        return more

    def _interpolated(self, ends: Points) -> float:
        """The place where a line between two points meets the target."""
        first, last, target = linked(np.array([*ends.value, self.target]), ends.is_rate)
        share = np.clip((target - first) / (last - first), 0, 1) if last != first else 0.5
        return float(np.interp(share, [0, 1], self.axis.place(ends.setting)))

    def _shortfall(self, curve: Curve, used: int) -> float:
        """How many times its present replications the search needs."""
        low, crossing, high = curve.interval()
        if not math.isfinite(high - low):
            return math.inf
        start, stop = self.axis.ends
        tolerance = self.tolerance / (1 if start < low and high < stop else _AT_AN_END)
        ratio = self.axis.relative_half_width(low, crossing, high, curve.reach) / tolerance
        # Between whole values that are far apart, no replications can tell the curve's shape.
        is_coarse = self.axis.gap(crossing) > _COARSE * curve.reach
        if is_coarse and used > _FLAT and ratio > 1:
            return 1.0
        return max(ratio, _KNOWN_SLOPE / curve.slope_z) ** 2

    def _answer(self, curve: Curve, sign: int, *, is_precise: bool) -> Answer:
        low, crossing, high = curve.interval()
        start, stop = self.axis.ends
        if not math.isfinite(high - low):
            return Answer(NOT_MONOTONE, is_precise=False)
        if not start <= crossing <= stop:
            return Answer(BELOW if crossing < start else ABOVE, sign=sign)
        values = self.axis.value(np.array([low, crossing, high])).tolist()
        return Answer(SOLVED, values[0], values[1], values[2], sign, is_precise)

    def _towards_the_unusable(self, tried: Points) -> More:
        """Halve the gaps beside values at which the measure has none, as where all calls fail."""
        usable = np.isin(tried.setting, tried.usable.setting)
        more: More = Counter()
        for k in np.flatnonzero(usable[1:] != usable[:-1]):
            start, stop = self.axis.place(tried.setting[k : k + 2])
            is_wide = self.axis.relative_half_width(start, stop, stop) > _AT_AN_END * 0.001
            if is_wide and (middle := self.axis.between(*tried.setting[k : k + 2])) is not None:
                more[middle] = _FIRST
        return more

    def _usable_axis(self, tried: Points) -> Axis:
        low, high = tried.usable.setting[[0, -1]].tolist()
        if (low > 0) != self.axis.is_logarithmic:
            low = self.axis.low
        return Axis(low, high, self.axis.unit)


def _direction(points: Points, rise: Change, fall: Change) -> int:
    """A rate with no clear trend, such as a power of 1 throughout, is taken to rise."""
    if points.is_rate and max(rise.z, fall.z) < _CLEAR:
        return 1
    return 1 if rise.z >= fall.z else -1


def _out_of_range(points: Points, status: str, change: Change, sign: int) -> Answer | More:
    """The target is met nowhere. Only a trend tells on which side of the range it would be."""
    ends = points[[0, -1]]
    if change.z >= _CERTAIN or ends.clearest_changes()[0 if sign > 0 else 1].z >= _CLEAR:
        return Answer(status, sign=sign)
    if ends.mcse.any() and ends.count.min() < _TREND:
        return _more(ends, np.minimum(ends.count, _TREND - ends.count))
    if points.is_rate:  # It is taken to rise.
        return Answer(status if sign > 0 else {ABOVE: BELOW, BELOW: ABOVE}[status])
    return Answer(NOT_MONOTONE, is_precise=False)


def _is_in_a_gap(tried: Points, value: float) -> bool:
    """Whether the measure has no values around one of the setting, as where all calls fail."""
    has_value = np.isin(tried.setting, tried.usable.setting)
    value = np.clip(value, tried.setting[0], tried.setting[-1])
    below, above = has_value[tried.setting <= value], has_value[tried.setting >= value]
    return not (below.any() and above.any() and (below[-1] or above[0]))


def _bracket(beyond: FloatArray) -> tuple[int, int]:
    """The last point that is clearly short of the target, and the first that is clearly past it."""
    last = min(np.flatnonzero(beyond[1:] >= _CLEAR) + 1, default=len(beyond) - 1)
    return int(max(np.flatnonzero(beyond[:last] <= -_CLEAR), default=0)), int(last)


def _doubled(points: Points) -> More:
    return _more(points, points.count)


def _made_sure(points: Points) -> More:
    return _more(points, _SURE - points.count)


def _more(points: Points, counts: Iterable[int]) -> More:
    return +Counter(dict(zip(points.setting.tolist(), map(int, counts), strict=True)))
