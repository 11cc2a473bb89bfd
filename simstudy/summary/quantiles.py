"""Quantiles and their differences, with Monte Carlo SEs. The arrays are as in formulas.py."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.proportions import Z_95
from simstudy.summary.averages import Average, average, centre, total, where_known
from simstudy.summary.formulas import Arrays, Estimate, MeasureOptions

_N_PAIRS = 256


class _Quantile(NamedTuple):
    """A quantile, with what Woodruff's SE is made from.

    Attributes
    ----------
    at
        The quantile function, of shares shaped (..., cell).
    below, spread
        The share of the values below it, and that share's SE.
    rise, run
        The quantile function's slope nearby is their ratio.
    """

    value: FloatArray
    below: Average
    spread: FloatArray
    rise: FloatArray
    run: FloatArray
    at: Callable[[FloatArray], FloatArray]


def _find_quantile(values: FloatArray, q: float) -> _Quantile:
    ordered = np.sort(values.reshape(len(values), -1), axis=-1)  # NaN goes last
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=-1) - 1, 0)
    cells = np.arange(len(values))

    def at(share: FloatArray | float) -> FloatArray:
        position = np.nan_to_num(share * last)
        low = ordered[cells, np.floor(position).astype(int)]
        high = ordered[cells, np.ceil(position).astype(int)]
        return np.asarray(np.where(low == high, low, low + position % 1 * (high - low)))

    value = at(q)
    below = average(where_known(values <= value[:, None, None], values))
    spread = np.where(last + 1 == below.n, np.sqrt(q * (1 - q) / below.n), below.mcse())
    low, high = np.maximum(q - Z_95 * spread, 0), np.minimum(q + Z_95 * spread, 1)
    return _Quantile(value, below, spread, at(high) - at(low), high - low, at)


def quantile(arrays: Arrays, options: MeasureOptions) -> Estimate:
    """The SE is Woodruff's: that of the share below the quantile, times the local slope."""
    value, below, spread, rise, run, _ = _find_quantile(arrays["estimate"], options["q"])
    mcse = np.where(spread == 0, 0, spread * rise / run)
    return Estimate.no_rate(value, np.where(below.n > 1, mcse, np.nan), below.n)


def quantile_influence(arrays: Arrays, options: MeasureOptions) -> FloatArray:
    found = _find_quantile(arrays["estimate"], options["q"])
    return -found.below.deviations * (found.rise / found.run)[:, None]


def quantile_difference_mcse(
    own: Arrays, other: Arrays, options: MeasureOptions, first_order: FloatArray
) -> FloatArray:
    """Tied values make a quantile move in jumps, which no slope describes.

    Where there are such, the two shares below the quantiles are varied as chance would vary them,
    and the SE is the spread of the difference that results.
    """
    q, sides = options["q"], [own["estimate"], other["estimate"]]
    found = [_find_quantile(values, q) for values in sides]
    are_tied = [
        np.count_nonzero(values == each.value[:, None, None], axis=(1, 2)) > 1
        for values, each in zip(sides, found, strict=True)
    ]
    if not (is_tied := are_tied[0] | are_tied[1]).any():
        return first_order
    first, second = (each.below.deviations for each in found)
    correlation = total(first * second) / np.sqrt(
        total(np.square(first)) * total(np.square(second))
    )
    correlation = np.clip(np.nan_to_num(correlation), -1, 1)
    z, unshared = _normal_pairs()
    chances = z, correlation * z + np.sqrt(1 - np.square(correlation)) * unshared
    one, two = (
        each.at(np.clip(q + each.spread * chance, 0, 1))
        for each, chance in zip(found, chances, strict=True)
    )
    spread = np.sqrt(total(np.square(centre((one - two).T).deviations)) / len(z))
    return np.where(is_tied & ~np.isnan(first_order), spread, first_order)


def _normal_pairs() -> FloatArray:
    """Evenly spread pairs of standard normal values, shaped (2, point, 1): a sunflower's seeds."""
    k = np.arange(_N_PAIRS) + 0.5
    radius, angle = np.sqrt(-2 * np.log(k / _N_PAIRS)), np.pi * (3 - np.sqrt(5)) * k
    return np.asarray(radius * [np.cos(angle), np.sin(angle)])[..., None]
