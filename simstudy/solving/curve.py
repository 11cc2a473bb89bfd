"""A curve through the points near a crossing, its interval, and where to sample next.

The curve is a line, on the probit scale for a rate, plus powers that bend it. Its *bend* is the
distance over which the measure changes by the SD of one replication. Within a bend the powers are
taken to be modest, as a prior says. So points further out help as far as they can be trusted, and
doubt about the curve's shape is part of the interval.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from simstudy.arrays import FloatArray
from simstudy.solving.axis import Axis
from simstudy.solving.points import Points

_Z = 1.96
_BENDING = np.array([0.25, 0.15, 0.1])  # The prior SDs of the powers, as shares of the slope.
_UNLINKED = 2.5  # A measure that is no rate has no scale to straighten it, and bends more.
_VAGUE, _TINY = 1000.0, 1e-150
_FEW = 4  # points
_SHORTEST = 1e-6  # bend, as a share of the range
_EVEN_NOISE = 0.7  # The most that the logarithm of the variance may change by within the reach.
_FROM_ZERO, _AT_ZERO = 0.6, 0.2  # The reach beside 0, as shares of the crossing and of the bend.
_WINDOW = 1.25  # bends
_PROBIT_SPREAD = 1.4  # About the SD of one replication on that scale, for the usual rates.
_ITERATIONS = 12
_SIDES = 3.0  # The curve is to be known this many SEs to each side of the crossing.


@dataclass(frozen=True)
class Curve:
    """A polynomial in (place - centre) / reach, which rises, and is 0 at the target.

    Attributes
    ----------
    reach
        The bend; or less, for a shallow curve.
    window
        The distance within which points were used.
    offset, scale
        The measure, or a rate's probit, is `offset` plus `scale` times the polynomial.
    variance
        Of one replication, on the polynomial's scale.
    misfit
        The p-value of a test that the points lie on the curve, and not on teeth around it.
    worst_fitted
        The values of the setting at the few points that weigh most in that test.
    """

    centre: float
    reach: float
    window: float
    offset: float
    scale: float
    coefficients: FloatArray
    covariance: FloatArray
    variance: float
    misfit: float
    worst_fitted: FloatArray

    @property
    def slope_z(self) -> float:
        return float(self.coefficients[1] / np.sqrt(self.covariance[1, 1]))

    def measure_at(self, places: FloatArray, is_rate: bool) -> FloatArray:
        polynomial = _powers((places - self.centre) / self.reach) @ self.coefficients
        heights = self.offset + self.scale * polynomial
        return np.asarray(special.ndtr(heights) if is_rate else heights)

    def interval(self) -> tuple[float, float, float]:
        """The crossing's place, between Fieller's limits; they are infinite with no clear slope."""
        level, slope = self.coefficients[:2].tolist()
        if self.slope_z <= 1.5 * _Z:
            return -math.inf, self.centre, math.inf
        (v_level, v_both), (_, v_slope) = (_Z**2 * self.covariance[:2, :2]).tolist()
        a, b, c = slope**2 - v_slope, level * slope - v_both, level**2 - v_level
        root = math.sqrt(b**2 - a * c)
        places = self.centre + self.reach * np.array([-b - root, -a * level / slope, -b + root]) / a
        return places[0], places[1], places[2]

    def best_values(self, axis: Axis, portion: int, n_portions: int) -> list[float]:
        """Where to spend equal portions of replications, each to narrow the interval most."""
        low, _, high = self.interval()
        side = min(_SIDES * (high - low) / (2 * _Z), self.window / 2)
        reach = min(4 * side, self.window)
        near = axis.lattice(self.centre - reach, self.centre + reach, side)
        values = sorted({*near, *axis.neighbours(self.centre)})
        distances = axis.place(np.array(values)) - self.centre
        powers = _powers(distances / self.reach)
        wanted = _powers(np.array([-side, side]) / self.reach)

        chosen, covariance = [], self.covariance
        for _ in range(n_portions):
            shifts = powers @ covariance
            variances = (shifts * powers).sum(axis=1) + self.variance / portion
            gains = np.square(shifts @ wanted.T).sum(axis=1) / variances
            best = int(
                np.where(np.abs(distances) <= self.window, gains, -np.abs(distances)).argmax()
            )
            chosen.append(values[best])
            covariance = covariance - np.outer(shifts[best], shifts[best]) / variances[best]
        return chosen


def linked(values: Any, is_rate: bool) -> Any:
    return special.ndtri(np.clip(values, 0.001, 0.999)) if is_rate else values


def spread_of(points: Points) -> float:
    return _PROBIT_SPREAD if points.is_rate else points.spread


def fit_curve(points: Points, axis: Axis, target: float, sign: int) -> Curve:
    """The curve around the crossing. `sign` is -1 for a falling measure."""
    places = axis.place(points.setting)
    centre, bend = first_look(points, axis, target, sign)
    reach = min(bend, axis.longest_bend)
    if not points.is_rate:
        reach = _within_even_noise(points, places - centre, reach)
    if 0 in (axis.low, axis.high):  # A curve often turns sharply there, as a square root does.
        reach = min(reach, max(_FROM_ZERO * abs(centre), _AT_ZERO * bend))
    for _ in range(_ITERATIONS):
        distances = np.abs(places - centre)
        window = max(_WINDOW * reach, 1.01 * axis.gap(centre), distances.min())
        near = distances <= window
        guess = _Guess(centre, reach, window, slope=reach / bend)
        curve = _fitted(points[near], places[near], target, sign, guess)
        crossing = np.clip(curve.interval()[1], centre - reach / 2, centre + reach / 2)
        centre = float(np.clip(crossing, *axis.ends))
        if abs(centre - curve.centre) < 1e-3 * reach:
            break
    return curve


def _within_even_noise(points: Points, distances: FloatArray, reach: float) -> float:
    """A measure that levels off at a bound, as a percentage does, bends as its variance changes."""
    logs, weights = np.log(np.maximum(points.variance, _TINY)), np.sqrt(points.n)
    line = np.vander(distances, 2) * weights[:, None]
    closest = np.sort(np.abs(distances))[:3].max()
    for _ in range(3):
        near = np.abs(distances) <= max(_WINDOW * reach, closest)
        slope = np.linalg.lstsq(line[near], (logs * weights)[near])[0][0]
        reach /= max(1, reach * abs(slope) / _EVEN_NOISE)
    return reach


def first_look(points: Points, axis: Axis, target: float, sign: int) -> tuple[float, float]:
    """The crossing and the bend of the closest monotone line through the points."""
    places = axis.place(points.setting)
    pooled = optimize.isotonic_regression(sign * points.value, weights=points.n)
    starts = pooled.blocks[:-1]
    at = np.add.reduceat(places * points.n, starts) / pooled.weights
    heights = sign * (
        linked(sign * pooled.x[starts], points.is_rate) - linked(target, points.is_rate)
    )
    centre = float(np.interp(0, heights, at))
    nearest = np.argsort(np.abs(places - centre))[:_FEW]
    spread = max(spread_of(points[nearest]), _TINY)
    middle = np.clip(0, heights[0], heights[-1])
    sides = np.clip([middle - spread / 2, middle + spread / 2], heights[0], heights[-1])
    if sides[0] == sides[1]:
        return centre, float(np.ptp(places))
    if not axis.is_logarithmic:  # A level stretch may fill the range, so its nearer end counts.
        at = np.where(heights > 0, places[starts], places[pooled.blocks[1:] - 1])
    bend = np.ptp(np.interp(sides, heights, at)) * spread / np.ptp(sides)
    return centre, float(max(bend, _SHORTEST * np.ptp(places)))


class _Guess(NamedTuple):
    centre: float
    reach: float
    window: float
    slope: float


def _fitted(points: Points, places: FloatArray, target: float, sign: int, guess: _Guess) -> Curve:
    """Penalised least squares; for a rate, reweighted until it is the binomial likelihood's."""
    powers = _powers((places - guess.centre) / guess.reach)
    bending = guess.slope * _BENDING * (1 if points.is_rate else _UNLINKED)
    prior = np.array([_VAGUE, _VAGUE, *bending])
    offset, scale = linked(target, points.is_rate), sign * max(spread_of(points), _TINY)
    working, variances = (points.value - offset) / scale, 1 / points.n
    probits = linked((points.n * points.value + 0.5) / (points.n + 1), points.is_rate)
    for _ in range(4 if points.is_rate else 1):
        if points.is_rate:
            rates, slopes = special.ndtr(probits), scale * _density(probits)
            working = (probits - offset) / scale + (points.value - rates) / slopes
            variances = rates * (1 - rates) / slopes**2 / points.n
        covariance = np.linalg.inv((powers.T / variances) @ powers + np.diag(prior**-2))
        coefficients = covariance @ (powers.T @ (working / variances))
        probits = np.clip(offset + scale * (powers @ coefficients), -4, 4)

    pulls = (working - powers @ coefficients) / variances
    misfit = _misfit(pulls, powers / variances[:, None], variances, covariance)
    worst = points.setting[np.argsort(np.abs(pulls))[-_FEW:]]
    variance = target * (1 - target) / (scale * _density(offset)) ** 2 if points.is_rate else 1.0
    variance *= points.count.sum() / points.n.sum()  # Some replications may fail.
    return Curve(
        *guess[:3], offset, scale, coefficients, covariance, float(variance), misfit, worst
    )


def _misfit(
    pulls: FloatArray, weighted: FloatArray, variances: FloatArray, covariance: FloatArray
) -> float:
    """The score test for a departure of its own at each value, by Satterthwaite's approximation.

    `pulls` are the residuals over their variances, and `weighted` the powers over them.
    """
    of_pulls = np.diag(1 / variances) - weighted @ covariance @ weighted.T
    mean, half_variance = np.trace(of_pulls), np.square(of_pulls).sum()
    if len(pulls) <= 2 or not mean > 0:
        return 1.0
    return float(special.chdtrc(mean**2 / half_variance, pulls @ pulls * mean / half_variance))


def _powers(distances: FloatArray) -> FloatArray:
    return np.vander(distances, 2 + len(_BENDING), increasing=True)


def _density(probits: Any) -> Any:
    return np.exp(-np.square(probits) / 2) / math.sqrt(2 * math.pi)
