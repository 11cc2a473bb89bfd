"""Performance measures, to give to `Study.measure`.

Each takes the names of recorded outputs, and is reported with its Monte Carlo SE and the number
of replications used. `truth` is a number, or the name of a setting, a method or a step.
"""

from collections.abc import Callable, Iterable, Set
from dataclasses import replace
from numbers import Real
from typing import Any

from simstudy.errors import InputError
from simstudy.store.labels import LabelParser, texts_of
from simstudy.summary import kinds
from simstudy.summary.labels import set_label
from simstudy.summary.measure import FAILED, SECONDS, Measure, names_of

__all__ = [
    "Measure",
    "accuracy",
    "bias",
    "bias_eliminated_coverage",
    "coverage",
    "custom",
    "difference",
    "empirical_sd",
    "failure_rate",
    "interval_width",
    "mae",
    "mean",
    "median",
    "model_se",
    "mse",
    "power",
    "proportions",
    "quantile",
    "rank",
    "rejection_rate",
    "relative_bias",
    "relative_error",
    "relative_precision",
    "rmse",
    "seconds",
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


def proportions(
    output: str,
    *,
    labels: Iterable[Any] | None = None,
    whole: bool = False,
    dim: str = "label",
) -> Measure:
    """For each label, the share of replications in which an output is it, or is a set that has it.

    Parameters
    ----------
    labels
        The labels to show, in order. By default, all that occur.
    whole
        Take each set as one label, such as "{x1, x2}".
    dim
        The name of the summary's dimension for the labels.
    """
    if not isinstance(dim, str):
        raise InputError(f"measures.proportions: dim is a name, in quotes; not {dim!r}.")
    listed = None if labels is None else _listed_labels(labels, whole=whole)
    options = {"labels": listed, "whole": bool(whole), "dim": dim}
    return _measure(kinds.PROPORTIONS, {"estimate": output}, None, **options)


def accuracy(output: str, *, truth: Truth = None) -> Measure:
    """The share of replications with the right label, or with exactly the right set of labels."""
    return _measure(kinds.ACCURACY, {"estimate": output}, truth)


def seconds(*, q: float | None = None) -> Measure:
    """The mean of a method's own time for a replication that succeeds; or its quantile `q`."""
    return mean(SECONDS) if q is None else quantile(SECONDS, q)


def failure_rate(output: str | None = None) -> Measure:
    """The share of replications in which a method fails; or gives no value for an `output`."""
    return _measure(kinds.FAILURE_RATE, {"estimate": FAILED if output is None else output})


def rank(
    of: str | Measure = "estimate", *, truth: Truth = None, highest_first: bool = False
) -> Measure:
    """A method's mean rank among the methods within a replication. The lowest value has rank 1.

    `of` is an output, which with a `truth` is ranked by its absolute error; or it is one of the
    measures `mean`, `seconds`, `mae`, `mse` and `rmse`. Ties share their ranks, and a method with
    no value comes last.
    """
    first = "highest" if highest_first else "lowest"
    if not isinstance(of, Measure):
        return _measure(kinds.RANK, {"estimate": of}, truth, first=first)
    if of.kind not in (kinds.MEAN, kinds.MAE, kinds.MSE, kinds.RMSE) or of.is_difference:
        raise InputError(
            "measures.rank orders the methods by an output, or by what each replication adds to "
            "mean, seconds, mae, mse or rmse. For anything else, return it as an output."
        )
    measure = rank(of.outputs["estimate"], truth=of.truth if truth is None else truth)
    return replace(measure, options={"first": first, "truth": of.kind.truth})


def difference(of: str | Measure | Callable[..., Any] = "estimate", *, reference: str) -> Measure:
    """Each method less the method `reference`, paired by replication.

    `of` is an output, whose means are compared, or any measure, your own function included.
    """
    measure = custom(of) if callable(of) else of
    if not isinstance(measure, Measure):
        measure = mean(measure)
    if measure.is_difference:
        raise InputError(
            f'measures.difference was given a measure that is compared with "{measure.reference}" '
            "already. Use that measure as it is."
        )
    outputs, options = dict(measure.outputs), dict(measure.options)
    if measure.kind is not kinds.CUSTOM:
        outputs.setdefault("estimate", next(iter(outputs.values())))  # the role that pairs them
    if measure.reference is not None:
        options["baseline"] = measure.reference
    return replace(
        measure, outputs=outputs, options=options, reference=reference, is_difference=True
    )


def custom(
    function: Callable[..., Any], *, truth: Truth = None, dims: str | Iterable[str] = ()
) -> Measure:
    """A function from one cell's replications to a number. It gets a bootstrap SE.

    Its parameters are named after outputs, settings or `truth`. An array output keeps the
    dimensions in `dims`, in that order, after a first axis for the replications.
    """
    name = getattr(function, "__name__", "")
    description = f"the function {name}" if name.isidentifier() else "the study's own function"
    options: dict[str, Any] = {"description": description}
    if over := tuple(dict.fromkeys(names_of(dims))):
        options["shaped"] = True
    return Measure(kinds.CUSTOM, options=options, truth=truth, over=over, function=function)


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
            "For an array or a set, make it a constant or a step, and give that name."
        )
    return Measure(kind, outputs, options, truth)


def _listed_labels(labels: Iterable[Any], *, whole: bool) -> list[str]:
    listed = []
    try:
        for given in [labels] if isinstance(labels, str) else labels:
            members = sorted(texts_of(LabelParser().one(given)))
            listed += [set_label(members)] if whole else members
    except TypeError:
        listed = []
    if not listed:
        raise InputError(
            f'measures.proportions: labels is a list such as ["x1", "x2"], not {labels!r:.60}.'
        )
    # A set has no order of its own that every process would agree on.
    return sorted(set(listed)) if isinstance(labels, Set) else list(dict.fromkeys(listed))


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
