"""The search for one crossing. It asks for replications, and knows nothing of how they are run.

It surveys the range, settles what it can without a model (the direction, and whether the target is
in range), and then samples near the crossing in plans that each triple its replications. The
tolerance decides only where in a plan it stops, so a tighter one repeats the path and goes on.
Where a smooth curve cannot be trusted, `direct` ends the search without one.
"""

import math
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import Enum

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.solving.answer import ABOVE, BELOW, NO_VALUES, NOT_MONOTONE, SOLVED, Answer
from simstudy.solving.axis import Axis
from simstudy.solving.curve import Curve, fit_curve, linked, spread_of
from simstudy.solving.direct import Direct
from simstudy.solving.points import AMPLE, CERTAIN, CLEAR, SURE, Change, More, Points

_FIRST = 30  # replications at a new value
_TREND = 1920  # at each end, to tell on which side of the range a crossing lies
_STEEP = 2.0  # SDs of a replication, from one point to the next
_PORTIONS = 24  # of a plan
_KNOWN_SLOPE = 6.0  # standard errors. With less, stopping would favour a slope that is too steep.
_DOUBTFUL_FIT, _MISFIT, _CERTAIN_MISFIT = 0.1, 0.005, 1e-5  # p-values
_SECOND_LOOK = 2  # A doubtful fit gets about this many times what the tolerance needs.
_COARSE = 0.3  # bends from one whole value to the next
_AT_AN_END = 4  # How much finer than the tolerance it looks, to tell if a crossing is in range.
_FINEST_GAP = 0.004  # beside values at which the measure has none, as a relative half-width
_FINE_GRAIN = 0.5  # SEs of a rate at its crossing

# The `grain` of the outputs at one value of the setting, against those at another.
Grain = Callable[[float, float], float]


class _NoCurve(Enum):
    """The verdict that the search must end without a curve."""

    FITS = 0


_Verdict = Answer | More | _NoCurve


@dataclass(frozen=True)
class Search:
    """`most` is the limit on its replications, over all values."""

    axis: Axis
    target: float
    tolerance: float
    most: int

    def run(self, grain: Grain) -> Generator[More, Points, Answer]:
        """Yields what it wants next, and is sent all its points so far."""
        tried = yield self.survey()
        while True:
            if len(points := tried.usable) < 2:
                if not (more := self._towards_the_unusable(tried)):
                    return Answer(NO_VALUES)
                tried = yield more
                continue
            rise, fall = points.clearest_changes()
            sign = _direction(points, rise, fall)
            verdict = self._without_a_model(tried, rise, fall, sign)
            if isinstance(verdict, Counter) and not self._can_afford(tried, verdict):
                return Answer(NOT_MONOTONE, is_precise=False)
            if not verdict:
                tried, verdict = yield from self._along_a_curve(tried, sign, grain)
            if isinstance(verdict, Answer):
                return verdict
            if isinstance(verdict, _NoCurve):
                in_steps = tried.usable.moves_in_steps or bool(tried.usable.hits(self.target).any())
                direct = Direct(self.axis, self.target, self.tolerance, self.most, sign, in_steps)
                return (yield from direct.run(tried))
            if verdict:
                tried = yield verdict

    def survey(self) -> More:
        return Counter(dict.fromkeys(self.axis.survey(), _FIRST))

    def _along_a_curve(
        self, tried: Points, sign: int, grain: Grain
    ) -> Generator[More, Points, tuple[Points, _Verdict]]:
        """Follow one plan, to its end or to a verdict. Returns that with the points by then."""
        curve = fit_curve(tried.usable, self.axis, self.target, sign)
        portion = max(_FIRST // 2, 2 * int(tried.count.sum()) // _PORTIONS)
        plan = curve.best_values(self._usable_axis(tried), portion, _PORTIONS)
        while True:
            if _is_in_a_gap(tried, centre := self.axis.value(curve.centre)):
                return tried, self._beside_a_gap(tried, centre)
            if curve.misfit < _MISFIT or tried.usable.hits(self.target).any():
                return tried, self._despite_a_misfit(tried, curve) or _NoCurve.FITS
            used = int(tried.count.sum())
            wanted = min(used * (self._shortfall(curve, used) - 1), self.most - used)
            if wanted <= 0 or used + portion > self.most:
                answer = self._answer(curve, sign, is_precise=wanted <= 0 < self.most - used)
                return tried, self._unless_rough(answer, tried, curve, grain)
            count = min(math.ceil(wanted / portion), (self.most - used) // portion)
            tried = yield Counter({k: n * portion for k, n in Counter(plan[:count]).items()})
            if not (plan := plan[count:]):
                return tried, Counter()
            curve = fit_curve(tried.usable, self.axis, self.target, sign)

    def _despite_a_misfit(self, tried: Points, curve: Curve) -> More:
        """Replications that would wash out a fluke; none if it can be no fluke."""
        more = tried[np.isin(tried.setting, curve.worst_fitted)].doubled()
        is_certain = curve.misfit < _CERTAIN_MISFIT or tried.usable.hits(self.target).any()
        return more if not is_certain and self._can_afford(tried, more) else Counter()

    def _unless_rough(self, answer: Answer, tried: Points, curve: Curve, grain: Grain) -> _Verdict:
        """Teeth that are too small to spoil the fit may still be larger than the interval.

        They come from counts. A rate jumps whenever one of their few outcomes changes sides.
        """
        points = tried.usable
        if answer.status == SOLVED and points.moves_in_steps:
            return _NoCurve.FITS
        if answer.status == SOLVED and points.is_rate:
            second, first = points.setting[np.argsort(points.n, kind="stable")[-2:]]
            error = math.sqrt(self.target * (1 - self.target) / points.n.sum())
            if grain(first, second) > _FINE_GRAIN * error:
                return _NoCurve.FITS
        is_overspent = self._shortfall(curve, int(tried.count.sum())) < 1 / _SECOND_LOOK
        if curve.misfit < _DOUBTFUL_FIT and not is_overspent:
            return self._despite_a_misfit(tried, curve) or answer
        return answer

    def _can_afford(self, tried: Points, more: More) -> bool:
        return not more or tried.count.sum() + more.total() <= self.most

    def _without_a_model(self, tried: Points, rise: Change, fall: Change, sign: int) -> _Verdict:
        """A verdict, or the replications that one needs; or none, if a curve is to be fitted."""
        points = tried.usable
        if min(rise.z, fall.z) >= CLEAR:
            involved = points[[*rise[1:], *fall[1:]]]
            if min(rise.z, fall.z) >= CERTAIN:
                return involved.raised_to(SURE) or Answer(NOT_MONOTONE)
            return points[[*min(rise, fall)[1:]]].doubled()

        beyond = sign * points.above(self.target)
        for status, shortfalls in {ABOVE: -beyond, BELOW: beyond[::-1]}.items():
            if shortfalls[-1] >= CLEAR and (shortfalls > -CLEAR).all():
                end = -1 if status == ABOVE else 0
                if more := self._towards_the_unusable(tried) or points.raised_to(SURE):
                    return more
                if shortfalls[-1] < CERTAIN:
                    return points[[end]].doubled()
                if points.setting[end] != tried.setting[end]:
                    return Answer(NO_VALUES)
                return _out_of_range(points, status, max(rise, fall), sign)

        if max(rise.z, fall.z) < CLEAR:
            ends = points[[0, -1]]
            if ends.count.min() >= AMPLE or not points.mcse.any():
                return points.raised_to(SURE) or Answer(NOT_MONOTONE, is_precise=False)
            return points.raised_to(SURE) or ends.doubled()

        first, last = _bracket(beyond)
        low, high = points.setting[[first, last]]
        if last == first + 1 and ((low < tried.setting) & (tried.setting < high)).any():
            return self._beside_a_gap(tried, (low + high) / 2)
        if points.hits(self.target).any():
            return _NoCurve.FITS
        if verdict := self._across_a_steep_part(points[first : last + 1]):
            return verdict
        # A second crossing would show as a point that is not clearly on the side where it belongs.
        places = np.arange(len(points))
        expected = np.select([places < first, places > last], [-1, 1])
        is_doubtful = (
            (expected != 0) & (expected * beyond < 1) & (points.count < points.count.max())
        )
        return points[is_doubtful & np.isin(points.setting, self.axis.survey())].doubled()

    def _across_a_steep_part(self, bracket: Points) -> _Verdict:
        """Bisect where noise is too slight to matter, as for an exact or a jumping measure."""
        values = linked(bracket.value, bracket.is_rate)
        if len(bracket) > 2 or abs(values[-1] - values[0]) <= _STEEP * spread_of(bracket):
            return Counter()
        start, stop = self.axis.place(bracket.setting)
        is_narrow = self.axis.relative_half_width(start, stop, stop) <= self.tolerance
        middle = self.axis.between(*bracket.setting)
        if middle is None or (is_narrow and not self.axis.unit):
            return bracket.raised_to(SURE) or _NoCurve.FITS
        return Counter({middle: _FIRST})

    def _beside_a_gap(self, tried: Points, value: float) -> Answer | More:
        """The crossing seems to lie where the measure has no values. See whether it does."""
        points = tried.usable
        after = int(np.searchsorted(points.setting, value))
        edges = points[max(after - 1, 0) : after + 1]
        doubtful = edges[np.abs(edges.above(self.target)) < CLEAR]
        more = self._towards_the_unusable(tried) or doubtful.doubled()
        return more if more and self._can_afford(tried, more) else Answer(NO_VALUES)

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
        if is_coarse and used > AMPLE and ratio > 1:
            return 0.0
        return max(ratio, _KNOWN_SLOPE / curve.slope_z) ** 2

    def _answer(self, curve: Curve, sign: int, *, is_precise: bool) -> Answer:
        low, crossing, high = curve.interval()
        start, stop = self.axis.ends
        if not math.isfinite(high - low):
            return Answer(NOT_MONOTONE, is_precise=False)
        if not start <= crossing <= stop:
            return Answer(BELOW if crossing < start else ABOVE, sign=sign)
        values = self.axis.value(np.array([low, crossing, high])).tolist()
        return Answer(SOLVED, values[0], values[1], values[2], sign, is_precise, curve)

    def _towards_the_unusable(self, tried: Points) -> More:
        """Halve the gaps beside values at which the measure has none, as where all calls fail."""
        usable = np.isin(tried.setting, tried.usable.setting)
        more: More = Counter()
        for k in np.flatnonzero(usable[1:] != usable[:-1]):
            start, stop = self.axis.place(tried.setting[k : k + 2])
            is_wide = self.axis.relative_half_width(start, stop, stop) > _FINEST_GAP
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
    if points.is_rate and max(rise.z, fall.z) < CLEAR:
        return 1
    return 1 if rise.z >= fall.z else -1


def _out_of_range(points: Points, status: str, change: Change, sign: int) -> Answer | More:
    """The target is met nowhere. Only a trend tells on which side of the range it would be."""
    ends = points[[0, -1]]
    if change.z >= CERTAIN or ends.clearest_changes()[0 if sign > 0 else 1].z >= CLEAR:
        return Answer(status, sign=sign)
    if ends.mcse.any() and ends.count.min() < _TREND:
        return ends.raised_to(np.minimum(2 * ends.count, _TREND))
    if points.is_rate:  # It is taken to rise.
        return Answer(
            status if sign > 0 else {ABOVE: BELOW, BELOW: ABOVE}[status], is_precise=False
        )
    return Answer(NOT_MONOTONE, is_precise=False)


def _is_in_a_gap(tried: Points, value: float) -> bool:
    """Whether the measure has no values around one of the setting, as where all calls fail."""
    has_value = np.isin(tried.setting, tried.usable.setting)
    value = np.clip(value, tried.setting[0], tried.setting[-1])
    below, above = has_value[tried.setting <= value], has_value[tried.setting >= value]
    return not (below.any() and above.any() and (below[-1] or above[0]))


def _bracket(beyond: FloatArray) -> tuple[int, int]:
    """The last point that is clearly short of the target, and the first that is clearly past it."""
    last = min(np.flatnonzero(beyond[1:] >= CLEAR) + 1, default=len(beyond) - 1)
    return int(max(np.flatnonzero(beyond[:last] <= -CLEAR), default=0)), int(last)
