"""The performance measures and their Monte Carlo standard errors, on plain arrays.

The definitions are those of Morris, White and Crowther (2019). Every function takes arrays by
role, shaped (cell, pooled element, replication), with NaN for a value that is not used.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray

Arrays = Mapping[str, FloatArray]
Options = Mapping[str, Any]

Z_95 = 1.959963984540054
_LANES = 32


class Estimate(NamedTuple):
    """A measure in each cell, its Monte Carlo SE, and the number of replications used."""

    value: FloatArray
    mcse: FloatArray
    n: IntArray


class _Average(NamedTuple):
    value: FloatArray
    deviations: FloatArray  # of each replication from the value; 0 where it is not used
    n: IntArray

    def mcse(self, ddof: int = 1) -> FloatArray:
        variance = _total(np.square(self.deviations)) / (self.n - ddof)
        return np.where(self.n > 1, np.sqrt(variance / self.n), np.nan)

    def log_influence(self) -> FloatArray:
        """What each replication adds to the logarithm of the value, for the delta method."""
        return self.deviations / (self.value * np.sqrt(self.n * (self.n - 1.0)))[..., None]


def _total(values: FloatArray) -> FloatArray:
    """Sum the last axis in a fixed number of lanes.

    Unlike those of NumPy's own sum, the bits then depend neither on the layout in memory nor on
    zeros at the end, which pad a cell that has fewer replications than others.
    """
    values = np.ascontiguousarray(values)
    rounds, left_over = divmod(values.shape[-1], _LANES)
    whole = rounds * _LANES
    lanes = values[..., :whole].reshape(*values.shape[:-1], rounds, _LANES).sum(axis=-2)
    lanes[..., :left_over] += values[..., whole:]
    return np.asarray(lanes.sum(axis=-1))


def _centre(values: FloatArray) -> _Average:
    unused = np.isnan(values)
    n = np.full(values.shape[:-1], values.shape[-1])
    if gaps := unused.any():
        values = np.where(unused, 0.0, values)
        n -= np.count_nonzero(unused, axis=-1)
    mean = _total(values) / n
    # Rounding must not take the mean of equal values off them, which would invent a spread.
    first = np.take_along_axis(values, unused.argmin(axis=-1)[..., None], axis=-1)
    mean = np.where(((values == first) | unused).all(axis=-1) & (n > 0), first[..., 0], mean)
    deviations = values - mean[..., None]
    if gaps:
        deviations[unused] = 0.0
    return _Average(mean, deviations, n)


def _average(values: FloatArray) -> _Average:
    """The mean over replications of each replication's mean over its pooled elements."""
    if values.shape[1] == 1:
        return _centre(values[:, 0])
    used = ~np.isnan(values)
    totals = np.ascontiguousarray(np.where(used, values, 0.0)).sum(axis=1)
    return _centre(totals / used.sum(axis=1))


def _variance(values: FloatArray) -> _Average:
    """The variance over replications, averaged over the pooled elements."""
    elements = _centre(values)
    squares = np.square(elements.deviations, out=elements.deviations)
    squares *= (elements.n / (elements.n - 1))[..., None]
    unused = np.isnan(values)
    squares[unused] = np.nan
    return _average(squares)._replace(n=np.count_nonzero(~unused.all(axis=1), axis=-1))


def _where_known(values: FloatArray | BoolArray, *others: FloatArray) -> FloatArray:
    for other in others:
        if (unknown := np.isnan(other)).any():
            values = np.where(unknown, np.nan, values)
    return np.asarray(values, dtype=float)


def _errors(arrays: Arrays, role: str = "estimate") -> FloatArray:
    """Estimates less the truth. Spreads use these, as the truth may change with the replication."""
    return arrays[role] - arrays["truth"] if "truth" in arrays else arrays[role]


def interval(arrays: Arrays, options: Options) -> tuple[FloatArray, FloatArray]:
    """Each replication's confidence limits: those recorded, or the estimate ± a multiple of SE."""
    if "lower" in arrays:
        return arrays["lower"], arrays["upper"]
    margin = _critical_value(arrays, options["level"]) * arrays["se"]
    return arrays["estimate"] - margin, arrays["estimate"] + margin


def _critical_value(arrays: Arrays, level: float) -> FloatArray:
    if "df" in arrays:
        from scipy.special import stdtrit

        return np.asarray(stdtrit(arrays["df"], (1 + level) / 2))
    from statistics import NormalDist

    return np.asarray(NormalDist().inv_cdf((1 + level) / 2))


def _within(values: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
    return _where_known((lower <= values) & (values <= upper), values, lower, upper)


def _covers_mean(arrays: Arrays, options: Options) -> FloatArray:
    lower, upper = interval(arrays, options)
    bias = _centre(_where_known(_errors(arrays), lower, upper)).value[..., None]
    return _within(bias + arrays.get("truth", 0.0), lower, upper)


def _rejects(arrays: Arrays, options: Options) -> FloatArray:
    alpha = arrays["alpha"] if "alpha" in arrays else np.asarray(options["alpha"])
    return _where_known(arrays["estimate"] <= alpha, arrays["estimate"], alpha)


def _excludes_null(arrays: Arrays, options: Options) -> FloatArray:
    return 1 - _within(np.asarray(float(options["null"])), *interval(arrays, options))


def _relative_errors(arrays: Arrays, _: Options) -> FloatArray:
    return _errors(arrays) / np.where(arrays["truth"] == 0, np.nan, arrays["truth"])


# Measures that are the mean of a score which each replication earns.
SCORES: dict[str, Callable[[Arrays, Options], FloatArray]] = {
    "mean": lambda arrays, _: arrays["estimate"],
    "bias": lambda arrays, _: _errors(arrays),
    "relative_bias": _relative_errors,
    "mae": lambda arrays, _: np.abs(_errors(arrays)),
    "mse": lambda arrays, _: np.square(_errors(arrays)),
    "interval_width": lambda arrays, options: np.subtract(*interval(arrays, options)[::-1]),
    "coverage": lambda arrays, options: _within(arrays["truth"], *interval(arrays, options)),
    "bias_eliminated_coverage": _covers_mean,
    "rejection_rate": _rejects,
    "power": _excludes_null,
}
RATES = frozenset({"coverage", "bias_eliminated_coverage", "rejection_rate", "power"})


def mean_score(kind: str, arrays: Arrays, options: Options) -> Estimate:
    average = _average(SCORES[kind](arrays, options))
    # Without the correction, a rate's SE is the binomial sqrt(p (1 - p) / n).
    return Estimate(average.value, average.mcse(ddof=0 if kind in RATES else 1), average.n)


def difference(arrays: Arrays, options: Options) -> Estimate:
    theirs = {
        role.removeprefix("reference_"): values
        for role, values in arrays.items()
        if role.startswith("reference_")
    }
    score = SCORES[options["of"]]
    reference = {**arrays, **theirs, "estimate": arrays["reference"]}
    average = _average(score(arrays, options) - score(reference, options))
    return Estimate(average.value, average.mcse(), average.n)


def _root(square: FloatArray, mcse: FloatArray, n: IntArray) -> Estimate:
    """The square root of an estimate, by the delta method."""
    root = np.sqrt(square)
    return Estimate(root, np.where(root == 0, mcse, mcse / (2 * root)), n)


def rmse(arrays: Arrays, options: Options) -> Estimate:
    return _root(*mean_score("mse", arrays, options))


def model_se(arrays: Arrays, _: Options) -> Estimate:
    average = _average(np.square(arrays["se"]))
    return _root(average.value, average.mcse(), average.n)


def empirical_sd(arrays: Arrays, options: Options) -> Estimate:
    errors = _errors(arrays)
    variance = _variance(errors)
    n = variance.n
    if options["normal"]:
        return _root(variance.value, variance.value * np.sqrt(2 / (n - 1)), n)
    # Var(s²) = (μ₄ - σ⁴) / n + 2 σ⁴ / (n (n - 1)). Pooled elements share the small second term.
    n_pooled = np.count_nonzero(~np.isnan(errors).all(axis=-1), axis=-1)
    second_term = variance.value * np.sqrt(2 / (n * (n - 1.0) * n_pooled))
    return _root(variance.value, np.hypot(variance.mcse(), second_term), n)


def _log_ratio_mcse(above: _Average, below: _Average) -> FloatArray:
    return np.sqrt(_total(np.square(above.log_influence() - below.log_influence())))


def relative_precision(arrays: Arrays, options: Options) -> Estimate:
    own, other = _errors(arrays), _errors(arrays, "reference")
    variance, reference = _variance(own), _variance(other)
    ratio = reference.value / variance.value
    if options["normal"]:
        own, other = _where_known(own, other), _where_known(other, own)
        product = _centre(own).deviations * _centre(other).deviations
        covariance = _average(_where_known(product, own))
        pairs = covariance.n
        shared = np.square(covariance.value * pairs / (pairs - 1))
        unexplained = 1 - shared / (_variance(own).value * _variance(other).value)
        log_mcse = 2 * np.sqrt(np.maximum(unexplained, 0) / (variance.n - 1))
    else:
        log_mcse = _log_ratio_mcse(reference, variance)
    return Estimate(100 * (ratio - 1), 100 * ratio * log_mcse, variance.n)


def relative_error(arrays: Arrays, options: Options) -> Estimate:
    errors = _where_known(_errors(arrays), arrays["se"])
    model, variance = _average(_where_known(np.square(arrays["se"]), errors)), _variance(errors)
    ratio = np.sqrt(model.value / variance.value)
    if options["normal"]:
        log_mcse = np.hypot(model.mcse() / model.value, np.sqrt(2 / (variance.n - 1)))
    else:
        log_mcse = _log_ratio_mcse(model, variance)
    return Estimate(100 * (ratio - 1), 100 * ratio * log_mcse / 2, variance.n)


def quantile(arrays: Arrays, options: Options) -> Estimate:
    """The SE is Woodruff's: that of the share below the quantile, times the local slope."""
    values, q = arrays["estimate"], options["q"]
    ordered = np.sort(values.reshape(len(values), -1), axis=-1)  # NaN goes last
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=-1) - 1, 0)
    cells = np.arange(len(values))

    def at(share: FloatArray | float) -> FloatArray:
        position = np.nan_to_num(share * last)
        low = ordered[cells, np.floor(position).astype(int)]
        high = ordered[cells, np.ceil(position).astype(int)]
        return np.asarray(np.where(low == high, low, low + position % 1 * (high - low)))

    value = at(q)
    below = _average(_where_known(values <= value[:, None, None], values))
    spread = np.where(last + 1 == below.n, np.sqrt(q * (1 - q) / below.n), below.mcse())
    low, high = np.maximum(q - Z_95 * spread, 0), np.minimum(q + Z_95 * spread, 1)
    mcse = np.where(spread == 0, 0, spread * (at(high) - at(low)) / (high - low))
    return Estimate(value, np.where(below.n > 1, mcse, np.nan), below.n)


FORMULAS: dict[str, Callable[[Arrays, Options], Estimate]] = {
    formula.__name__: formula
    for formula in (
        difference,
        empirical_sd,
        model_se,
        quantile,
        relative_error,
        relative_precision,
        rmse,
    )
}
