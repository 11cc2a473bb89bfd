"""The arithmetic of the performance measures and their Monte Carlo SEs. See also kinds.py.

The definitions are those of Morris, White and Crowther (2019). Every function takes arrays by
role, shaped (cell, pooled element, replication), with NaN for a value that is not used.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.summary.averages import Average, average, centre, pool, total, variance, where_known

Arrays = Mapping[str, FloatArray]
MeasureOptions = Mapping[str, Any]

_GLANCE = 4  # replications, which are enough to tell that most outputs are no flags


class Estimate(NamedTuple):
    """A measure in each cell, its Monte Carlo SE, and the number of replications used.

    Attributes
    ----------
    is_rate
        Where the value is a share of the replications, each of which counts as 0 or 1.
    """

    value: FloatArray
    mcse: FloatArray
    n: IntArray
    is_rate: BoolArray

    @classmethod
    def blank(cls, shape: int | tuple[int, ...]) -> "Estimate":
        """Cells with no result yet."""
        value, mcse = np.full(shape, np.nan), np.full(shape, np.nan)
        return cls(value, mcse, np.zeros(shape, np.int64), np.zeros(shape, bool))

    @classmethod
    def no_rate(cls, value: FloatArray, mcse: FloatArray, n: IntArray) -> "Estimate":
        return cls(value, mcse, n, np.zeros(n.shape, bool))


# Scores: what each replication earns, for the measures that are a mean of that.


def errors(arrays: Arrays, role: str = "estimate") -> FloatArray:
    """Estimates less the truth. Spreads use these, as the truth may change with the replication."""
    return arrays[role] - arrays["truth"] if "truth" in arrays else arrays[role]


def relative_errors(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    return errors(arrays) / np.where(arrays["truth"] == 0, np.nan, arrays["truth"])


def interval(arrays: Arrays, options: MeasureOptions) -> tuple[FloatArray, FloatArray]:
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
    return where_known((lower <= values) & (values <= upper), values, lower, upper)


def widths(arrays: Arrays, options: MeasureOptions) -> FloatArray:
    lower, upper = interval(arrays, options)
    return upper - lower


def covers_truth(arrays: Arrays, options: MeasureOptions) -> FloatArray:
    return _within(arrays["truth"], *interval(arrays, options))


def covers_mean(arrays: Arrays, options: MeasureOptions) -> FloatArray:
    lower, upper = interval(arrays, options)
    bias = centre(where_known(errors(arrays), lower, upper)).value[..., None]
    return _within(bias + arrays.get("truth", 0.0), lower, upper)


def rejects(arrays: Arrays, options: MeasureOptions) -> FloatArray:
    alpha = arrays["alpha"] if "alpha" in arrays else np.asarray(options["alpha"])
    return where_known(arrays["estimate"] <= alpha, arrays["estimate"], alpha)


def excludes_null(arrays: Arrays, options: MeasureOptions) -> FloatArray:
    return 1 - _within(np.asarray(float(options["null"])), *interval(arrays, options))


def matches_truth(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    return where_known(arrays["estimate"] == arrays["truth"], arrays["estimate"], arrays["truth"])


def mean_of(scores: FloatArray, *, are_flags: bool = False) -> Estimate:
    """The mean score. It is a rate if they are known to be flags, or are all 0 or 1."""
    pooled = pool(scores)
    mean = centre(pooled)
    if are_flags and scores.shape[1] == 1:  # Pooling makes flags into shares.
        is_rate = np.ones(len(pooled), bool)
    elif (is_rate := _are_flags(pooled[:, :_GLANCE])).any():
        is_rate = _are_flags(pooled)
    # Without the correction, a rate's SE is the binomial sqrt(p (1 - p) / n).
    return Estimate(mean.value, mean.mcse(ddof=0 if are_flags else 1), mean.n, is_rate)


def _are_flags(values: FloatArray) -> BoolArray:
    return np.asarray(((values == 0) | (values == 1) | np.isnan(values)).all(axis=-1))


# The other measures. A replication's influence, shaped (cell, replication), is n times what it
# adds to the measure, to first order. Influences sum to 0 in each cell.


def _root(square: Average, mcse: FloatArray) -> Estimate:
    """The square root of an estimate, by the delta method."""
    root = np.sqrt(square.value)
    return Estimate.no_rate(root, np.where(root == 0, mcse, mcse / (2 * root)), square.n)


def _root_influence(square: Average) -> FloatArray:
    return np.asarray(square.deviations / (2 * np.sqrt(square.value))[:, None])


def rmse(arrays: Arrays, _: MeasureOptions) -> Estimate:
    square = average(np.square(errors(arrays)))
    return _root(square, square.mcse())


def rmse_influence(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    return _root_influence(average(np.square(errors(arrays))))


def model_se(arrays: Arrays, _: MeasureOptions) -> Estimate:
    square = average(np.square(arrays["se"]))
    return _root(square, square.mcse())


def model_se_influence(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    return _root_influence(average(np.square(arrays["se"])))


def empirical_sd(arrays: Arrays, options: MeasureOptions) -> Estimate:
    values = errors(arrays)
    square = variance(values)
    n = square.n
    if options["normal"]:
        return _root(square, square.value * np.sqrt(2 / (n - 1)))
    # Var(s²) = (μ₄ - σ⁴) / n + 2 σ⁴ / (n (n - 1)). Pooled elements share the small second term.
    n_pooled = np.count_nonzero(~np.isnan(values).all(axis=-1), axis=-1)
    second_term = square.value * np.sqrt(2 / (n * (n - 1.0) * n_pooled))
    return _root(square, np.hypot(square.mcse(), second_term))


def empirical_sd_influence(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    return _root_influence(variance(errors(arrays)))


def _log_ratio_mcse(above: Average, below: Average) -> FloatArray:
    """The SE of the logarithm of a ratio, by the delta method."""

    def terms(mean: Average) -> FloatArray:
        return mean.deviations / (mean.value * np.sqrt(mean.n * (mean.n - 1.0)))[..., None]

    return np.sqrt(total(np.square(terms(above) - terms(below))))


def _log_ratio_influence(above: Average, below: Average) -> FloatArray:
    return above.deviations / above.value[:, None] - below.deviations / below.value[:, None]


def relative_precision(arrays: Arrays, options: MeasureOptions) -> Estimate:
    own, other = errors(arrays), errors(arrays, "reference")
    own_variance, other_variance = variance(own), variance(other)
    ratio, n = other_variance.value / own_variance.value, own_variance.n
    if options["normal"]:
        log_mcse = 2 * np.sqrt(np.maximum(1 - _squared_correlation(own, other), 0) / (n - 1))
    else:
        log_mcse = _log_ratio_mcse(other_variance, own_variance)
    return Estimate.no_rate(100 * (ratio - 1), 100 * ratio * log_mcse, n)


def relative_precision_influence(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    own, other = variance(errors(arrays)), variance(errors(arrays, "reference"))
    return 100 * (other.value / own.value)[:, None] * _log_ratio_influence(other, own)


def _squared_correlation(first: FloatArray, second: FloatArray) -> FloatArray:
    first, second = where_known(first, second), where_known(second, first)
    product = average(where_known(centre(first).deviations * centre(second).deviations, first))
    covariance = product.value * product.n / (product.n - 1)
    return np.square(covariance) / (variance(first).value * variance(second).value)


def _model_and_empirical_variance(arrays: Arrays) -> tuple[Average, Average]:
    values = where_known(errors(arrays), arrays["se"])
    return average(where_known(np.square(arrays["se"]), values)), variance(values)


def relative_error(arrays: Arrays, options: MeasureOptions) -> Estimate:
    model, empirical = _model_and_empirical_variance(arrays)
    ratio = np.sqrt(model.value / empirical.value)
    if options["normal"]:
        log_mcse = np.hypot(model.mcse() / model.value, np.sqrt(2 / (empirical.n - 1)))
    else:
        log_mcse = _log_ratio_mcse(model, empirical)
    return Estimate.no_rate(100 * (ratio - 1), 100 * ratio * log_mcse / 2, empirical.n)


def relative_error_influence(arrays: Arrays, _: MeasureOptions) -> FloatArray:
    model, empirical = _model_and_empirical_variance(arrays)
    ratio = np.sqrt(model.value / empirical.value)[:, None]
    return np.asarray(100 * ratio * _log_ratio_influence(model, empirical) / 2)
