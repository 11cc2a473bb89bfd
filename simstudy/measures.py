"""Performance measures, to give to `Study.measure`.

Each takes the names of recorded outputs, and is reported with its Monte Carlo SE and the number
of replications used. `truth` is a number, or the name of a setting, a method or a step.
"""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

from simstudy.errors import InputError
from simstudy.summary import kinds
from simstudy.summary.measure import Measure

__all__ = [
    "Measure",
    "bias",
    "bias_eliminated_coverage",
    "coverage",
    "custom",
    "difference",
    "empirical_sd",
    "interval_width",
    "mae",
    "mean",
    "median",
    "model_se",
    "mse",
    "power",
    "quantile",
    "rejection_rate",
    "relative_bias",
    "relative_error",
    "relative_precision",
    "rmse",
]

Truth = float | str | None


def mean(estimate: str = "estimate") -> Measure:
    """The mean of an output. Of a flag, that is the rate at which it is true."""
    return _measure(kinds.MEAN, {"estimate": estimate})


def median(estimate: str = "estimate") -> Measure:
    """The median of an output."""
    return quantile(estimate, 0.5)


def quantile(estimate: str, q: float) -> Measure:
    """The value below which a share `q` of an output falls."""
    return _measure(kinds.QUANTILE, {"estimate": estimate}, q=_proportion("q", q))


def bias(estimate: str = "estimate", *, truth: Truth = None) -> Measure:
    """The mean of estimate - truth."""
    return _measure(kinds.BIAS, {"estimate": estimate}, truth)


def relative_bias(estimate: str = "estimate", *, truth: Truth = None) -> Measure:
    """The mean of (estimate - truth) / truth. It does not exist where the truth is 0."""
    return _measure(kinds.RELATIVE_BIAS, {"estimate": estimate}, truth)


def mae(estimate: str = "estimate", *, truth: Truth = None) -> Measure:
    """The mean absolute error."""
    return _measure(kinds.MAE, {"estimate": estimate}, truth)


def mse(estimate: str = "estimate", *, truth: Truth = None) -> Measure:
    """The mean squared error."""
    return _measure(kinds.MSE, {"estimate": estimate}, truth)


def rmse(estimate: str = "estimate", *, truth: Truth = None) -> Measure:
    """The root mean squared error."""
    return _measure(kinds.RMSE, {"estimate": estimate}, truth)


def empirical_sd(
    estimate: str = "estimate", *, truth: Truth = None, normal: bool = False
) -> Measure:
    """The standard deviation over replications; with a `truth`, that of estimate - truth.

    Its Monte Carlo SE uses the fourth moment, unless the estimates are declared `normal`.
    """
    return _measure(kinds.EMPIRICAL_SD, {"estimate": estimate}, truth, normal=normal)


def relative_precision(
    estimate: str = "estimate", *, reference: str, truth: Truth = None, normal: bool = False
) -> Measure:
    """The percent gain in precision (1 / variance) over the method `reference`, on pairs."""
    measure = _measure(kinds.RELATIVE_PRECISION, {"estimate": estimate}, truth, normal=normal)
    return replace(measure, reference=reference)


def model_se(se: str = "se") -> Measure:
    """The root mean square of the standard errors that a method reports."""
    return _measure(kinds.MODEL_SE, {"se": se})


def relative_error(
    estimate: str = "estimate", se: str = "se", *, truth: Truth = None, normal: bool = False
) -> Measure:
    """The percentage by which the model SE exceeds the empirical SD."""
    return _measure(kinds.RELATIVE_ERROR, {"estimate": estimate, "se": se}, truth, normal=normal)


def coverage(
    estimate: str = "estimate",
    se: str = "se",
    *,
    truth: Truth = None,
    level: float = 0.95,
    df: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
) -> Measure:
    """The share of confidence intervals that hold the truth.

    The interval is normal; or t, in methods that have the output `df`; or runs from `lower` to
    `upper`.
    """
    outputs = _interval(estimate, se, df, lower, upper)
    return _measure(kinds.COVERAGE, outputs, truth, level=_proportion("level", level))


def bias_eliminated_coverage(
    estimate: str = "estimate",
    se: str = "se",
    *,
    truth: Truth = None,
    level: float = 0.95,
    df: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
) -> Measure:
    """The share of intervals, as in `coverage`, that hold the mean estimate."""
    outputs = {"estimate": estimate} | _interval(estimate, se, df, lower, upper)
    return _measure(
        kinds.BIAS_ELIMINATED_COVERAGE, outputs, truth, level=_proportion("level", level)
    )


def interval_width(
    estimate: str = "estimate",
    se: str = "se",
    *,
    level: float = 0.95,
    df: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
) -> Measure:
    """The mean width of intervals, as in `coverage`."""
    outputs = _interval(estimate, se, df, lower, upper)
    return _measure(kinds.INTERVAL_WIDTH, outputs, level=_proportion("level", level))


def rejection_rate(p: str = "p", alpha: float | str = 0.05) -> Measure:
    """The share of p-values at or below `alpha`, a number or the name of a setting."""
    level = alpha if isinstance(alpha, str) else _proportion("alpha", alpha)
    return _measure(kinds.REJECTION_RATE, {"estimate": p}, alpha=level)


def power(
    estimate: str = "estimate",
    se: str = "se",
    *,
    null: float = 0.0,
    level: float = 0.95,
    df: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
) -> Measure:
    """The rejection rate with no p-value: the share of intervals that exclude `null`."""
    outputs = _interval(estimate, se, df, lower, upper)
    return _measure(kinds.POWER, outputs, null=float(null), level=_proportion("level", level))


def difference(of: str | Measure = "estimate", *, reference: str) -> Measure:
    """Each method less the method `reference`, paired by replication.

    `of` is an output, whose means are compared, or a measure such as `rmse` or `coverage`.
    """
    measure = of if isinstance(of, Measure) else mean(of)
    if measure.reference is not None:
        raise InputError(
            f'measures.difference was given a measure that is compared with "{measure.reference}" '
            "already. Use that measure as it is."
        )
    if not measure.kind.can_be_paired:
        raise InputError(
            f"measures.difference cannot pair a {measure.kind.name} measure. Record what it needs "
            "as an output, and compare that with a built-in measure."
        )
    outputs = dict(measure.outputs)
    outputs.setdefault("estimate", next(iter(outputs.values())))  # the role that pairs the methods
    return replace(measure, outputs=outputs, reference=reference, is_difference=True)


def custom(function: Callable[..., Any], *, truth: Truth = None) -> Measure:
    """A function from one cell's replications to a number. It gets a bootstrap SE.

    Its parameters are named after outputs, settings or `truth`.
    """
    name = getattr(function, "__name__", "")
    description = f"the function {name}" if name.isidentifier() else "the study's own function"
    return Measure(
        kinds.CUSTOM, options={"description": description}, truth=truth, function=function
    )


def _measure(
    kind: kinds.Kind, outputs: dict[str, str], truth: Truth = None, **options: Any
) -> Measure:
    for name in outputs.values():
        if not isinstance(name, str):
            raise InputError(
                f"measures.{kind.name} takes the names of recorded outputs, such as "
                f'"estimate", but got {name!r}. Give any other value by keyword.'
            )
    if not isinstance(truth, Real | str | None):
        raise InputError(
            f"measures.{kind.name}: truth must be a number or a name, not {truth!r}. "
            "For an array, return it from a step and give that step's name."
        )
    return Measure(kind, outputs, options, truth)


def _interval(
    estimate: str, se: str, df: str | None, lower: str | None, upper: str | None
) -> dict[str, str]:
    if lower is not None and upper is not None:
        return {"lower": lower, "upper": upper}
    if lower is not None or upper is not None:
        raise InputError(
            "An interval needs both lower= and upper=. Record an infinite limit for an open end."
        )
    return {"estimate": estimate, "se": se} | ({} if df is None else {"df": df})


def _proportion(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)
