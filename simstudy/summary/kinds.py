"""The kinds of measure. All that the package knows about one is declared here."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.summary import formulas, quantiles
from simstudy.summary.averages import where_known
from simstudy.summary.formulas import Arrays, Estimate, MeasureOptions, errors, mean_of

PerReplication = Callable[[Arrays, MeasureOptions], FloatArray]


@dataclass(frozen=True, eq=False, repr=False)
class Kind:
    """A kind of measure, such as bias. It has either a `score` or a `formula`.

    Attributes
    ----------
    name
        What a run's folder stores, so it must never change.
    phrase
        For reports. Braces take a role's output, an option, or the words for the "interval".
    score
        What each replication earns, if the measure is the mean of that.
    formula
        Otherwise, the value with its SE.
    influence
        Beside a formula, what each replication adds to the value. Differences pair that.
    mend_paired_mcse
        Given both methods' arrays and the SE that influences give their difference, a better one.
    truth
        Whether the value needs a truth, uses one if it is given, or ignores it.
    target
        The value of a faultless method, or the name of the option that holds it.
    is_rate
        Whether every score is 0 or 1.
    divides_by_truth
        Whether a replication cannot be used where the truth is 0.
    reads_estimates
        Whether its main output estimates the truth, as a p-value or an SE does not.
    reads_labels
        Whether its output and its truth are labels. It gets their codes, from a `Vocabulary`.
    counts_failures
        Whether a replication in which the method failed is used too.
    """

    name: str
    phrase: str
    _: KW_ONLY
    score: PerReplication | None = None
    formula: Callable[[Arrays, MeasureOptions], Estimate] | None = None
    influence: PerReplication | None = None
    mend_paired_mcse: Callable[[Arrays, Arrays, MeasureOptions, FloatArray], FloatArray] | None = (
        None
    )
    truth: Literal["needed", "optional", "ignored"] = "ignored"
    target: float | str | None = None
    is_rate: bool = False
    divides_by_truth: bool = False
    reads_estimates: bool = True
    reads_labels: bool = False
    counts_failures: bool = False

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Pickles and copies refer to the one constant below, so that `is` still holds."""
        return self.name.upper()

    def estimate(self, arrays: Arrays, options: MeasureOptions) -> Estimate:
        if self.score is not None:
            return mean_of(self.score(arrays, options), are_flags=self.is_rate)
        assert self.formula is not None
        return self.formula(arrays, options)

    def scores(self, arrays: Arrays, options: MeasureOptions) -> FloatArray:
        """Numbers whose mean is the value, and whose spread gives its SE."""
        if self.score is not None:
            return self.score(arrays, options)
        assert self.influence is not None
        value = self.estimate(arrays, options).value
        # A value of 0 or infinity has no slope, and no one replication moves it.
        influence = np.nan_to_num(self.influence(arrays, options), posinf=0, neginf=0)
        scores = (value[:, None] + influence)[:, None, :]
        outputs = [values for role, values in arrays.items() if role != "truth"]
        return where_known(np.broadcast_to(scores, outputs[0].shape), *outputs)


MEAN = Kind("mean", "mean of {estimate}", score=lambda arrays, _: arrays["estimate"])
QUANTILE = Kind(
    "quantile",
    "{q} quantile of {estimate}",
    formula=quantiles.quantile,
    influence=quantiles.quantile_influence,
    mend_paired_mcse=quantiles.quantile_difference_mcse,
)
BIAS = Kind(
    "bias", "bias of {estimate}", score=lambda arrays, _: errors(arrays), truth="needed", target=0.0
)
RELATIVE_BIAS = Kind(
    "relative_bias",
    "relative bias of {estimate}, as a proportion",
    score=formulas.relative_errors,
    truth="needed",
    target=0.0,
    divides_by_truth=True,
)
MAE = Kind(
    "mae",
    "mean absolute error of {estimate}",
    score=lambda arrays, _: np.abs(errors(arrays)),
    truth="needed",
)
MSE = Kind(
    "mse",
    "mean squared error of {estimate}",
    score=lambda arrays, _: np.square(errors(arrays)),
    truth="needed",
)
RMSE = Kind(
    "rmse",
    "root mean squared error of {estimate}",
    formula=formulas.rmse,
    influence=formulas.rmse_influence,
    truth="needed",
)
EMPIRICAL_SD = Kind(
    "empirical_sd",
    "empirical standard deviation of {estimate}",
    formula=formulas.empirical_sd,
    influence=formulas.empirical_sd_influence,
    truth="optional",
)
RELATIVE_PRECISION = Kind(
    "relative_precision",
    "percent gain in the precision of {estimate}",
    formula=formulas.relative_precision,
    influence=formulas.relative_precision_influence,
    truth="optional",
    target=0.0,
)
MODEL_SE = Kind(
    "model_se",
    "root mean square of {se}",
    formula=formulas.model_se,
    influence=formulas.model_se_influence,
    reads_estimates=False,
)
RELATIVE_ERROR = Kind(
    "relative_error",
    "percent error of {se} as the standard deviation of {estimate}",
    formula=formulas.relative_error,
    influence=formulas.relative_error_influence,
    truth="optional",
    target=0.0,
)
COVERAGE = Kind(
    "coverage",
    "coverage of {interval}",
    score=formulas.covers_truth,
    truth="needed",
    target="level",
    is_rate=True,
)
BIAS_ELIMINATED_COVERAGE = Kind(
    "bias_eliminated_coverage",
    "bias-eliminated coverage of {interval}",
    score=formulas.covers_mean,
    truth="optional",
    target="level",
    is_rate=True,
)
INTERVAL_WIDTH = Kind("interval_width", "mean width of {interval}", score=formulas.widths)
REJECTION_RATE = Kind(
    "rejection_rate",
    "share of replications with {estimate} ≤ {alpha}",
    score=formulas.rejects,
    target="alpha",
    is_rate=True,
    reads_estimates=False,
)
POWER = Kind(
    "power",
    "share of replications in which {interval} excludes {null}",
    score=formulas.excludes_null,
    is_rate=True,
)
ACCURACY = Kind(
    "accuracy",
    "share of replications in which {estimate} is exactly the truth",
    score=formulas.matches_truth,
    truth="needed",
    is_rate=True,
    reads_labels=True,
)
# It has a value for each label, which `labels.Shares` computes.
PROPORTIONS = Kind(
    "proportions",
    "share of replications with each label in {estimate}",
    is_rate=True,
    reads_estimates=False,
    reads_labels=True,
)
# `Slice` puts flags in place of its output.
FAILURE_RATE = Kind(
    "failure_rate",
    "share of replications {failing}",
    score=lambda arrays, _: arrays["estimate"],
    is_rate=True,
    reads_estimates=False,
    counts_failures=True,
)
# `select` puts ranks in place of its output.
RANK = Kind(
    "rank",
    "mean rank by {ranked}, with the {first} first and failures last",
    score=lambda arrays, _: arrays["estimate"],
    truth="optional",
    reads_estimates=False,
    counts_failures=True,
)
# Its formula is the user's function, which the measure itself holds.
CUSTOM = Kind("custom", "{description}, with a bootstrap SE", truth="optional")

KINDS = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, Kind)}
